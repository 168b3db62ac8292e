"""Exceptions of the HTTP client."""

from groundsight.errors import GroundsightError


class ServiceError(GroundsightError):
    """An online service is unreachable, rejects a request or returns an invalid response."""


class RequestRejectedError(ServiceError):
    """A request that retrying cannot fix. `status` is the HTTP status, or None for a bad URL."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RetryableError(ServiceError):
    """A transient failure with a short `cause`. The client retries after at least `wait_s`."""

    def __init__(self, cause: str, wait_s: float = 0.0) -> None:
        super().__init__(cause)
        self.wait_s = wait_s
