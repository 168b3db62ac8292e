"""A fully buffered HTTP response."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from groundsight.io.http.errors import RetryableError


@dataclass(frozen=True)
class Response:
    """The status code, headers and decompressed body of an HTTP response."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        """Parse the body as JSON. Raises RetryableError if it is invalid or truncated."""
        try:
            return json.loads(self.body)
        except ValueError, RecursionError:
            raise RetryableError("invalid or truncated JSON") from None

    @property
    def retry_after_s(self) -> float:
        """The delay in seconds that the Retry-After header requests; 0 if absent or invalid."""
        header = self.headers.get("Retry-After", "").strip()
        with suppress(ValueError, OverflowError):  # year out of range
            if date := parsedate_tz(header):
                return max(mktime_tz(date) - time.time(), 0)
        return float(header) if header.replace(".", "", 1).isdecimal() else 0.0
