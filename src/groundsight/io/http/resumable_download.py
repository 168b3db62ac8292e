"""Partial downloads that a later attempt or run resumes with a range request."""

from pathlib import Path
from typing import BinaryIO

import httpx2

from groundsight.io.http.errors import RetryableError


class ResumableDownload:
    """The `.part` file next to `target`, and the ETag or Last-Modified value of its content."""

    def __init__(self, target: Path) -> None:
        self.path = target.with_name(target.name + ".part")
        self._version_path = target.with_name(target.name + ".part-version")

    @property
    def size_bytes(self) -> int:
        """The number of bytes downloaded so far."""
        return self.path.stat().st_size if self.path.exists() else 0

    def build_request_headers(self) -> dict[str, str]:
        """Return the request headers, with a Range header if the download can be resumed."""
        headers = {"Accept-Encoding": "identity"}  # ranges refer to the encoded bytes
        # Without a version for If-Range, the remaining bytes could belong to a changed file.
        if (
            self.size_bytes
            and self._version_path.exists()
            and (version := self._version_path.read_text("ascii"))
        ):
            headers |= {"Range": f"bytes={self.size_bytes}-", "If-Range": version}
        return headers

    def open(self, response: httpx2.Response) -> BinaryIO:
        """Open the partial file for the body of `response`: append for HTTP 206, else truncate.

        Raises RetryableError if the response starts at the wrong offset.
        """
        if response.status_code == 206:
            if not response.headers.get("Content-Range", "").startswith(
                f"bytes {self.size_bytes}-"
            ):
                self.discard()
                raise RetryableError("unexpected Content-Range")
            return self.path.open("ab")
        self.discard()
        version = response.headers.get("ETag", "")
        if not version.startswith('"'):  # a weak ETag does not guarantee identical bytes
            version = response.headers.get("Last-Modified", "")
        if version and version.isascii():
            self._version_path.write_text(version, "ascii")
        return self.path.open("wb")

    def discard(self) -> None:
        """Delete the partial file and its version file."""
        self.path.unlink(missing_ok=True)
        self._version_path.unlink(missing_ok=True)
