"""Encoding detection for text files that users supply."""

import chardet


def detect_encoding(content: bytes) -> str | None:
    """Return the codec of `content` (UTF-8, UTF-16 or Windows-1252), or None if none fits."""
    return chardet.detect(
        content,
        max_bytes=len(content) + 1,  # the only non-ASCII character may be in the last row
        include_encodings=["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"],
        no_match_encoding=None,
    )["encoding"]
