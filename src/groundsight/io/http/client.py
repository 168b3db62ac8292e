"""An HTTP client with rate limiting, retries, size limits and redaction of API keys."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Self
from urllib.parse import quote

import httpx2
import tenacity

from groundsight.io.http.errors import RequestRejectedError, RetryableError, ServiceError
from groundsight.io.http.response import Response
from groundsight.io.http.resumable_download import ResumableDownload
from groundsight.io.http.settings import (
    ApiKey,
    ServiceConfig,
    get_host_and_port,
    get_timeout_s,
    get_user_agent_contact,
    is_private_url,
)

INITIAL_BACKOFF_S = 0.5  # doubles with each attempt
MAX_WAIT_S = 300.0
_MIN_BYTES_PER_S = 500
_RETRYABLE_STATUSES = {408, 425, 429}

type QueryParams = Mapping[str, str | int | float]


def _redact_url_queries(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            argument.copy_with(query=None, username="", password="")
            if isinstance(argument, httpx2.URL)
            else argument
            for argument in record.args
        )
    return True


logging.getLogger("httpx2").addFilter(_redact_url_queries)  # logged URLs may contain keys


class HttpClient:
    """A thread-safe client for one service.

    `public_only` rejects private hosts; use it for URLs that come from a public service.
    """

    def __init__(self, service: ServiceConfig, *, public_only: bool = False) -> None:
        self.service = service
        self._timeout_s = get_timeout_s(service)
        self._http = httpx2.Client(
            headers={
                "User-Agent": f"groundsight/{version('groundsight')} ({get_user_agent_contact()})"
            },
            timeout=httpx2.Timeout(self._timeout_s, connect=min(self._timeout_s, 15)),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
            event_hooks={"request": [_reject_private_host] if public_only else []},
        )
        self._semaphore = threading.Semaphore(service.concurrency)
        self._lock = threading.Lock()
        self._next_request_at: dict[str, float] = defaultdict(float)  # by host
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections and abort pending requests."""
        self._closed.set()
        self._http.close()

    def request[T](
        self,
        url: str,
        parse: Callable[[Response], T],
        *,
        params: QueryParams | None = None,
        data: QueryParams | None = None,
        key: ApiKey | None = None,
        check: Callable[[Response], None] | None = None,
    ) -> T:
        """Send a GET, or a POST with the form `data`, and return `parse(response)`.

        `check` receives every response before its status is checked. Both callbacks may raise
        RetryableError. Raises ServiceError if the request is rejected or all attempts fail.
        """

        def run_attempt() -> T:
            with self._open_stream(url, params, data, key, {}) as response:
                buffered = self._read_response(response)
            if check:
                check(buffered)
            self._check_status(buffered)
            return parse(buffered)

        return self._retry(run_attempt, url, key)

    def download(
        self,
        url: str,
        target: Path,
        *,
        params: QueryParams | None = None,
        key: ApiKey | None = None,
        max_bytes: int | None = None,
        verify: Callable[[Path], None] | None = None,
        on_bytes: Callable[[int, int | None], None] | None = None,
        on_attempt: Callable[[], None] | None = None,
    ) -> None:
        """Download `url` to `target` atomically, resuming an earlier partial download.

        `verify(path)` may raise to reject the file. `on_bytes(received, total)` reports progress,
        and `on_attempt()` runs before each attempt. Raises ServiceError like `request`.
        """
        partial_file = ResumableDownload(target)
        target.parent.mkdir(parents=True, exist_ok=True)

        def run_attempt() -> None:
            if on_attempt:
                on_attempt()
            with self._open_stream(
                url, params, None, key, partial_file.build_request_headers()
            ) as response:
                if response.status_code == 416:
                    partial_file.discard()
                    raise RetryableError("HTTP 416: range not satisfiable")
                if not response.is_success:
                    self._check_status(self._read_response(response))
                with partial_file.open(response) as file:
                    length = _get_content_length(response)
                    total = length and length + file.tell()
                    for chunk in self._iter_chunks(response, max_bytes, file.tell()):
                        file.write(chunk)
                        if on_bytes:
                            on_bytes(file.tell(), total)
            try:
                if verify:
                    verify(partial_file.path)
                partial_file.path.replace(target)
            finally:
                partial_file.discard()

        self._retry(run_attempt, url, key)

    def map_unordered[T, U](
        self, function: Callable[[T], U], items: Iterable[T]
    ) -> Iterator[tuple[T, U]]:
        """Yield `(item, function(item))` in completion order; an exception stops the pool."""
        # Unlike an executor, ThreadPool uses daemon threads, so a hung request cannot
        # block an interrupted run.
        with ThreadPool(self.service.concurrency) as pool:
            yield from pool.imap_unordered(lambda item: (item, function(item)), items)

    def _retry[T](self, run_attempt: Callable[[], T], url: str, key: ApiKey | None) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(RetryableError),
            stop=tenacity.stop_after_attempt(self.service.max_attempts),
            wait=tenacity.wait_exponential(INITIAL_BACKOFF_S)
            + tenacity.wait_random(0, INITIAL_BACKOFF_S),
            before_sleep=partial(self._delay_host, get_host_and_port(url)),
            sleep=self._sleep,
            reraise=True,
        )
        failure: ServiceError
        try:
            return retrying(run_attempt)
        except RetryableError as error:
            failure = ServiceError(
                f"{self.service.name} at {get_host_and_port(url)} failed "
                f"{self.service.max_attempts} times ({error}): "
                "check the connection, or run again later to resume."
            )
        except ServiceError as error:
            failure = error
        if key:  # services may echo a rejected key
            text = str(failure).replace(key.secret, "[key]")
            failure.args = (text.replace(quote(key.secret, safe=""), "[key]"),)
        raise failure from None

    def _delay_host(self, host: str, state: tenacity.RetryCallState) -> None:
        """Apply one response's retry delay to all requests to `host`."""
        error = state.outcome and state.outcome.exception()
        wait_s = error.wait_s if isinstance(error, RetryableError) else 0.0
        with self._lock:
            self._next_request_at[host] = max(
                self._next_request_at[host], time.monotonic() + wait_s
            )

    def _wait_for_rate_limit(self, host: str) -> None:
        while True:
            with self._lock:
                wait_s = self._next_request_at[host] - time.monotonic()
                if wait_s <= 0:
                    self._next_request_at[host] = (
                        time.monotonic() + 1 / self.service.requests_per_second
                    )
                    break
            if wait_s > MAX_WAIT_S:
                raise ServiceError(
                    f"{self.service.name} requested a pause of {wait_s / 60:.0f} minutes: "
                    "run again after it to resume."
                )
            self._sleep(wait_s)
        self._sleep(0)

    def _sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise ServiceError(f"Requests to {self.service.name} were cancelled: run again.")

    @contextmanager
    def _open_stream(
        self,
        url: str,
        params: QueryParams | None,
        data: QueryParams | None,
        key: ApiKey | None,
        headers: Mapping[str, str],
    ) -> Iterator[httpx2.Response]:
        with self._semaphore:
            self._wait_for_rate_limit(get_host_and_port(url))
            try:
                with self._http.stream(
                    "GET" if data is None else "POST",
                    url,
                    params={**(params or {}), **(key.params if key else {})} or None,
                    data=data,
                    headers={**headers, **(key.headers if key else {})},
                    follow_redirects=key is None,
                ) as response:
                    yield response
            except (
                httpx2.InvalidURL,
                httpx2.UnsupportedProtocol,
                httpx2.TooManyRedirects,
            ) as error:
                raise RequestRejectedError(
                    f"A request to {self.service.name} failed ({type(error).__name__}: invalid URL "
                    "or too many redirects): check its base URL."
                ) from None
            except httpx2.TimeoutException:
                raise RetryableError("timeout") from None
            except httpx2.RequestError as error:
                raise RetryableError(str(error) or type(error).__name__) from None

    def _read_response(self, response: httpx2.Response) -> Response:
        return Response(
            response.status_code, response.headers, b"".join(self._iter_chunks(response))
        )

    def _iter_chunks(
        self, response: httpx2.Response, max_bytes: int | None = None, offset: int = 0
    ) -> Iterator[bytes]:
        limit_bytes = max_bytes or self.service.max_response_bytes
        size_error = RequestRejectedError(
            f"{self.service.name} sent more than {limit_bytes / 1e6:g} MB in one response: "
            "request less data.",
            413,
        )
        if offset + (_get_content_length(response) or 0) > limit_bytes:
            raise size_error
        start_time, received_bytes = time.monotonic(), 0
        for chunk in response.iter_bytes():
            self._sleep(0)
            received_bytes += len(chunk)
            if offset + received_bytes > limit_bytes:
                raise size_error
            allowed_s = self._timeout_s + received_bytes / _MIN_BYTES_PER_S
            if time.monotonic() - start_time > allowed_s:
                raise RetryableError("transfer rate too low")
            yield chunk

    def _check_status(self, response: Response) -> None:
        status, name = response.status, self.service.name
        if status >= 500 or status in _RETRYABLE_STATUSES:
            default_wait_s = self.service.rate_limit_wait_s if status == 429 else 0.0
            raise RetryableError(f"HTTP {status}", response.retry_after_s or default_wait_s)
        if status >= 400:
            raise RequestRejectedError(
                f"{name} refused a request (HTTP {status}): check its base URL and API key.", status
            )
        if status >= 300:
            raise ServiceError(
                f"{name} redirected a request with an API key (HTTP {status}), as when it "
                "blocks an IP address: check its base URL, or run again later."
            )


def _get_content_length(response: httpx2.Response) -> int | None:
    header = response.headers.get("Content-Length", "")
    return int(header) if header.isdecimal() else None


def _reject_private_host(request: httpx2.Request) -> None:
    if is_private_url(str(request.url)):
        raise RequestRejectedError(
            f"A public service returned the private address {request.url.host}: "
            "report this to its operator."
        )
