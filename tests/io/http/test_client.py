import gzip
import logging
import time
import traceback
from dataclasses import replace
from email.utils import formatdate

import pytest
from support.fake_http_server import HANGING_RESPONSE, FakeResponse, respond_in_sequence, run_server

from groundsight.errors import InputError
from groundsight.io.http import (
    ApiKey,
    HttpClient,
    RequestRejectedError,
    Response,
    ServiceConfig,
    ServiceError,
    get_service_key,
    get_service_url,
)

SERVICE = ServiceConfig("Example", max_attempts=3, max_response_bytes=100_000)
SECRET = "MLY|12|s3cret"
KEY = ApiKey(SECRET, params={"key": SECRET}, headers={"Authorization": f"OAuth {SECRET}"})
FILE = bytes(range(256)) * 200


@pytest.fixture(autouse=True)
def _shorten_backoff(monkeypatch):
    monkeypatch.setattr("groundsight.io.http.client.INITIAL_BACKOFF_S", 0.001)


@pytest.fixture
def client():
    with HttpClient(SERVICE) as client:
        yield client


@pytest.mark.parametrize(
    "fault",
    [
        FakeResponse(status=429),
        FakeResponse(status=500),
        FakeResponse({"a": 2}, truncate_after_bytes=3),
        '{"a": ',
        HANGING_RESPONSE,
    ],
)
def test_request_retries_transient_and_reports_persistent_failures(fault):
    with HttpClient(replace(SERVICE, timeout_s=0.5)) as client:
        with run_server(respond_in_sequence(fault, {"a": 1})) as server:
            assert client.request(server.url, Response.json) == {"a": 1}
        with run_server(respond_in_sequence(fault)) as server:
            with pytest.raises(ServiceError, match=r"Example at \S+ failed 3 times"):
                client.request(server.url, Response.json)
            assert len(server.requests) == 3


def test_request_does_not_retry_rejection(client):
    with (
        run_server(respond_in_sequence(FakeResponse(status=404))) as server,
        pytest.raises(RequestRejectedError) as caught,
    ):
        client.request(server.url, Response.json)
    assert (caught.value.status, len(server.requests)) == (404, 1)


def test_request_honours_retry_after(client):
    times = []
    respond = respond_in_sequence(FakeResponse(status=429, headers={"Retry-After": "1"}), {})

    def handle_request(request):
        times.append(time.monotonic())
        return respond(request)

    with run_server(handle_request) as server:
        client.request(server.url, Response.json)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    "retry_after", ["7200", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"]
)
def test_request_fails_on_long_retry_after(client, retry_after):
    with run_server(
        respond_in_sequence(FakeResponse(status=503, headers={"Retry-After": retry_after}))
    ) as server:
        for _ in range(2):
            with pytest.raises(ServiceError, match=r"pause of \d+ minutes"):
                client.request(server.url, Response.json)
        assert len(server.requests) == 1


def test_client_limits_concurrency():
    with (
        run_server(lambda request: FakeResponse(request.query["n"], delay_s=0.2)) as server,
        HttpClient(replace(SERVICE, concurrency=3)) as client,
    ):
        echo = client.map_unordered(
            lambda n: client.request(server.url, Response.json, params={"n": n}), range(7)
        )
        assert dict(echo) == {n: n for n in range(7)}
    assert server.most_at_once == 3


def test_client_limits_request_rate():
    with (
        run_server(respond_in_sequence({})) as server,
        HttpClient(replace(SERVICE, requests_per_second=20)) as client,
    ):
        started = time.monotonic()
        list(client.map_unordered(lambda _: client.request(server.url, Response.json), range(6)))
        assert time.monotonic() - started >= 5 / 20


@pytest.mark.parametrize(
    "response",
    [
        bytes(200_000),
        FakeResponse(gzip.compress(bytes(5_000_000)), headers={"Content-Encoding": "gzip"}),
    ],
    ids=["plain", "compressed"],
)
def test_request_rejects_oversized_response(client, response):
    with (
        run_server(respond_in_sequence(response)) as server,
        pytest.raises(ServiceError, match=r"more than 0\.1 MB"),
    ):
        client.request(server.url, Response.json)


def test_request_posts_form_with_user_agent(client, monkeypatch):
    monkeypatch.setenv("GROUNDSIGHT_CONTACT", "maps@example.org")
    with run_server(respond_in_sequence({})) as server, HttpClient(SERVICE) as client:
        client.request(server.url, Response.json, data={"data": "a&b"})
    [request] = server.requests
    assert (request.method, request.form) == ("POST", {"data": "a&b"})
    assert request.headers["User-Agent"].startswith("groundsight/")
    assert "maps@example.org" in request.headers["User-Agent"]


def test_request_with_key_does_not_follow_redirects(client):
    with (
        run_server(respond_in_sequence({"moved": True})) as other,
        run_server(
            lambda r: FakeResponse(status=302, headers={"Location": other.url + r.target})
        ) as server,
    ):
        with pytest.raises(ServiceError, match="redirected"):
            client.request(server.url, Response.json, key=KEY)
        assert not other.requests
        assert client.request(server.url, Response.json) == {"moved": True}


def test_request_redacts_key_in_logs_and_errors(client, caplog):
    def raise_with_body(response):
        raise ServiceError(response.body.decode())

    with (
        caplog.at_level(logging.DEBUG),
        run_server(lambda request: f"Bad {request.target} {request.query['key']}") as server,
        pytest.raises(ServiceError, match="Bad") as caught,
    ):
        client.request(server.url, raise_with_body, key=KEY)
    assert "HTTP Request" in caplog.text
    assert "s3cret" not in caplog.text + "".join(traceback.format_exception(caught.value))
    assert "s3cret" not in repr(KEY)


def test_public_only_client_rejects_loopback(tmp_path):
    with (
        run_server(respond_in_sequence(FILE)) as server,
        HttpClient(SERVICE, public_only=True) as client,
    ):
        with pytest.raises(RequestRejectedError, match="private address"):
            client.download(server.url, tmp_path / "file")
        assert not server.requests


def create_range_handler(content, version):
    def handle_request(request):
        if request.headers["If-Range"] != version:
            return FakeResponse(content, headers={"ETag": version})
        start = int(request.headers["Range"].removeprefix("bytes=").rstrip("-"))
        content_range = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return FakeResponse(content[start:], 206, {"Content-Range": content_range})

    return handle_request


@pytest.mark.parametrize(("content", "version"), [(FILE, '"one"'), (FILE[::-1], '"two"')], ids="ab")
def test_download_resumes_unless_file_changed(tmp_path, content, version):
    truncated = FakeResponse(FILE, headers={"ETag": '"one"'}, truncate_after_bytes=30_000)
    target = tmp_path / "file"
    with (
        run_server(
            respond_in_sequence(truncated, create_range_handler(content, version))
        ) as server,
        HttpClient(replace(SERVICE, max_attempts=1)) as client,
    ):
        with pytest.raises(ServiceError):
            client.download(server.url, target)
        assert not target.exists()
        client.download(server.url, target)
    assert server.requests[1].headers["Range"] == "bytes=30000-"
    assert target.read_bytes() == content
    assert list(tmp_path.iterdir()) == [target]


def test_download_without_version_restarts(client, tmp_path):
    with run_server(
        respond_in_sequence(FakeResponse(FILE, truncate_after_bytes=100), FILE)
    ) as server:
        client.download(server.url + "/a?signed=x%2By", tmp_path / "file")
    assert "Range" not in server.requests[1].headers
    assert server.requests[1].target == "/a?signed=x%2By"
    assert (tmp_path / "file").read_bytes() == FILE


def test_settings_read_environment_variables(monkeypatch):
    monkeypatch.setenv("GROUNDSIGHT_X_URL", " http://127.0.0.1:1/api/ ")
    assert get_service_url("GROUNDSIGHT_X_URL", "https://example.org") == "http://127.0.0.1:1/api"
    monkeypatch.setenv("GROUNDSIGHT_X_URL", "example.org")
    with pytest.raises(InputError, match="GROUNDSIGHT_X_URL must be an http"):
        get_service_url("GROUNDSIGHT_X_URL", "https://example.org")
    with pytest.raises(InputError, match="GROUNDSIGHT_X_KEY is not set"):
        get_service_key("GROUNDSIGHT_X_KEY", "its site")
