"""Service limits, and the URLs, API keys and timeouts that environment variables set."""

import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from groundsight.errors import InputError


@dataclass(frozen=True)
class ServiceConfig:
    """The request limits and the retry policy of one service."""

    name: str  # display name for messages
    concurrency: int = 16
    requests_per_second: float = float("inf")
    timeout_s: float = 40.0  # maximum time without receiving data
    max_response_bytes: int = 64_000_000
    max_attempts: int = 5
    rate_limit_wait_s: float = 0.0  # delay after HTTP 429 without Retry-After


@dataclass(frozen=True, repr=False)
class ApiKey:
    """An API key, and the query parameters or headers that send it."""

    secret: str
    params: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)


def get_service_url(variable: str, default: str) -> str:
    """Return the URL in the environment `variable`, or `default`, without a trailing slash.

    Raises InputError if it is not an HTTP(S) URL or contains credentials.
    """
    url = os.environ.get(variable, "").strip() or default
    if not get_hostname(url):
        raise InputError(f"{variable} must be an http or https URL, such as {default}.")
    if "@" in urlsplit(url).netloc:  # credentials would leak into links and files
        raise InputError(f"{variable} contains a user name or password: remove it from the URL.")
    return url.rstrip("/")


def get_service_key(variable: str, provider: str) -> str:
    """Return the API key in the environment `variable`.

    Raises InputError if it is unset or malformed; the message names `provider` as its source.
    """
    key = os.environ.get(variable, "").strip()
    if not key:
        raise InputError(f"{variable} is not set: set it to a key from {provider}.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"{variable} contains non-ASCII or control characters: copy the key again."
        )
    return key


def get_hostname(url: str) -> str:
    """Return the host name of `url`, or "" if it is not an HTTP(S) URL."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.scheme in ("http", "https") else ""


def get_host_and_port(url: str) -> str:
    """Return the host of `url` with any explicit port, or "" if it is not an HTTP(S) URL."""
    return get_hostname(url) and urlsplit(url).netloc.rpartition("@")[2]


def is_private_url(url: str) -> bool:
    """Return whether the host of `url` is loopback or on a private network. Does not query DNS."""
    host = get_hostname(url)
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal"))


def get_user_agent_contact() -> str:
    """Return the User-Agent comment, from `GROUNDSIGHT_CONTACT` if that is set.

    Some services grant higher limits to clients with a contact. Raises InputError if not ASCII.
    """
    value = os.environ.get("GROUNDSIGHT_CONTACT", "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(
            f"GROUNDSIGHT_CONTACT must be an email address or URL in ASCII, got {value!r}."
        )
    return value or "maps the uses of buildings from ground photos"


def get_timeout_s(service: ServiceConfig) -> float:
    """Return `GROUNDSIGHT_TIMEOUT_S`, or the service's default. Raises InputError if invalid."""
    value = os.environ.get("GROUNDSIGHT_TIMEOUT_S", "").strip()
    if value and not (value.replace(".", "", 1).isdecimal() and 0 < float(value) <= 3600):
        raise InputError(
            f"GROUNDSIGHT_TIMEOUT_S must be above 0 and at most 3600 seconds, got {value!r}."
        )
    return float(value or service.timeout_s)
