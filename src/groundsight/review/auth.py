"""Access control for the review app."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 4096
_LOOPBACK_HOSTNAMES = ("127.0.0.1", "localhost", "[::1]")
_SECURITY_HEADERS = {
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "content-security-policy": "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class AccessControlMiddleware:
    """Reject cross-origin requests and, if `token` is set, API requests without it.

    The token is sent in the Authorization header, because browsers would send a cookie to every
    port of the same host.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        rejection = self._check_request(scope) if scope["type"] == "http" else None
        app = JSONResponse({"detail": rejection[1]}, rejection[0]) if rejection else self._app
        await app(scope, receive, send_with_headers)

    def _check_request(self, scope: Scope) -> tuple[int, str] | None:
        """Return the HTTP status and message that reject the request, or None if it is allowed."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Check Host, because with DNS rebinding another site would pass the origin check.
        hostname = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if self._token is None and hostname not in _LOOPBACK_HOSTNAMES:
            return 403, "Open the app at 127.0.0.1 or localhost, or start it with --share."
        if scope["path"] == "/" and scope["method"] == "GET":  # the HTML page contains no map data
            return None
        is_same_origin = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if not is_same_origin or headers.get("origin", host).split("://")[-1] != host:
            return 403, "Cross-origin requests are not allowed."
        authorization = headers.get("authorization", "").encode()
        if self._token and not secrets.compare_digest(
            authorization, f"Bearer {self._token}".encode()
        ):
            return 401, "The token is missing or invalid: open the full URL, including #token=."
        if scope["method"] == "POST":
            if headers.get("content-type", "").split(";")[0] != "application/json":
                return 415, "Content-Type must be application/json."
            content_length = headers.get("content-length", "")
            if not content_length.isdigit() or int(content_length) > MAX_BODY_BYTES:
                return 413, f"Content-Length is required and must be at most {MAX_BODY_BYTES}."
        return None
