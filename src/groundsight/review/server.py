"""The review app's listening socket and HTTP server."""

import asyncio
import socket
from contextlib import suppress

import uvicorn

from groundsight.errors import InputError
from groundsight.review.app import create_app
from groundsight.review.options import DEFAULT_PORT, ServerOptions
from groundsight.review.session import ReviewSession


def open_listening_socket(options: ServerOptions) -> socket.socket:
    """Return a socket bound to the host and port of `options`, or raise InputError."""
    host = options.bind_address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if options.port is None:
        with suppress(OSError):
            return socket.create_server((host, DEFAULT_PORT), family=family)
    try:
        return socket.create_server((host, options.port or 0), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {options.port or DEFAULT_PORT} ({error.strerror}): "
            "choose another --port or --host."
        ) from error


def build_review_url(listener: socket.socket, token: str | None) -> str:
    """Return the app's URL. `token` goes in the fragment, which browsers never transmit."""
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    address = f"[{host}]" if ":" in host else host
    return f"http://{address}:{port}/" + (f"#token={token}" if token else "")


def serve_review_app(session: ReviewSession, listener: socket.socket, token: str | None) -> None:
    """Serve requests on `listener` until interrupted, reloading the map when it changes."""
    # Accepted sockets inherit this. Without it each response waits 40 ms for the client's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(session, token),
        log_config=None,
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=3,
    )

    async def serve_and_watch() -> None:
        watcher = asyncio.create_task(session.watch_workspace())
        await uvicorn.Server(config).serve([listener])
        watcher.cancel()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve_and_watch())
