"""The HTTP client for all map and picture services."""

from groundsight.io.http.client import HttpClient
from groundsight.io.http.errors import RequestRejectedError, RetryableError, ServiceError
from groundsight.io.http.response import Response
from groundsight.io.http.settings import ApiKey, ServiceConfig, get_service_key, get_service_url

__all__ = [
    "ApiKey",
    "HttpClient",
    "RequestRejectedError",
    "Response",
    "RetryableError",
    "ServiceConfig",
    "ServiceError",
    "get_service_key",
    "get_service_url",
]
