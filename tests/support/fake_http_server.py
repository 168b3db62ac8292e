"""A scriptable HTTP server on loopback: `with run_server(handler) as server: server.url`."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    """A request that the server received."""

    method: str
    target: str  # path and query, as sent
    path: str
    query: dict
    form: dict
    headers: Message


@dataclass
class FakeResponse:
    """A response to send, optionally delayed or truncated."""

    body: object = b""  # bytes, text, or a value to serialize as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_s: float = 0.0
    truncate_after_bytes: int | None = None  # drop the connection after this many body bytes


HANGING_RESPONSE = FakeResponse(delay_s=60)


def respond_in_sequence(*responses):
    """Return a handler that uses `responses` (or handlers) in order, then repeats the last."""
    remaining = list(responses)

    def handle_request(request):
        response = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        return response(request) if callable(response) else response

    return handle_request


class FakeServer(ThreadingHTTPServer):
    """A server that records its requests and their peak concurrency."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.handler = handler  # tests may replace it
        self.requests = []
        self.active_count = self.most_at_once = 0
        self.lock = threading.Lock()
        self.stopped = threading.Event()


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # tests disconnect deliberately
            super().handle()

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        query, form = dict(parse_qsl(url.query)), dict(parse_qsl(form))
        request = Request(self.command, self.path, url.path, query, form, self.headers)
        with server.lock:
            server.requests.append(request)
            server.active_count += 1
            server.most_at_once = max(server.most_at_once, server.active_count)
            response = server.handler(request)
        response = response if isinstance(response, FakeResponse) else FakeResponse(response)
        server.stopped.wait(response.delay_s)
        with server.lock:
            server.active_count -= 1
        self._send_fake_response(response)

    do_POST = do_GET

    def _send_fake_response(self, response):
        body = response.body
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: response.truncate_after_bytes])
        if response.truncate_after_bytes is not None:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_WR)

    def log_message(self, *_):
        pass


@contextmanager
def run_server(handler):
    """Yield a running server whose `handler` maps a Request to a FakeResponse or a body."""
    with FakeServer(handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
