"""Fingerprints and checksums that detect changes to files and values."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

MISSING_FINGERPRINT = "missing"  # the fingerprint of a nonexistent file

_SAMPLE_BYTES = 16_384
_UNCOMPRESSED_SUFFIXES = (".tif", ".tiff", ".bmp")  # an edit can change just a few bytes


def compute_file_fingerprint(path: str | os.PathLike[str]) -> str:
    """Return the file's size and modification time as a string, or MISSING_FINGERPRINT."""
    try:
        stat = os.stat(path)  # noqa: PTH116 - several times faster than building a Path
    except OSError:
        return MISSING_FINGERPRINT
    return f"{stat.st_size}:{stat.st_mtime_ns}"


def compute_combined_fingerprint(paths: Iterable[str | os.PathLike[str]]) -> str:
    """Return one fingerprint for `paths` without opening them; MISSING_FINGERPRINT if none exists.

    It includes `st_ctime`, to detect edits that preserve the size and the modification time.
    """
    checksum, found = hashlib.sha256(), False
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116
        except OSError:
            continue
        found = True
        attributes = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        checksum.update(b"%s:%d:%d:%d\0" % (os.fsencode(path), *attributes))
    return checksum.hexdigest()[:24] if found else MISSING_FINGERPRINT


def compute_picture_fingerprint(path: str) -> str:
    """Return a content fingerprint that survives moves and copies, or MISSING_FINGERPRINT.

    Editing a compressed image shifts all later bytes, so hashing three samples is sufficient.
    """
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            size = os.fstat(file.fileno()).st_size
            if path.lower().endswith(_UNCOMPRESSED_SUFFIXES):
                checksum = hashlib.file_digest(file, "sha256")
            else:
                checksum = hashlib.sha256()
                for start in (0, size // 2, max(size - _SAMPLE_BYTES, 0)):
                    file.seek(start)
                    checksum.update(file.read(_SAMPLE_BYTES))
    except OSError, ValueError:
        return MISSING_FINGERPRINT
    return f"{size}:{checksum.hexdigest()[:24]}"


def has_fingerprint(path: str, fingerprint: str) -> bool:
    """Return whether `fingerprint` is the current file or picture fingerprint of `path`."""
    return fingerprint in (compute_file_fingerprint(path), compute_picture_fingerprint(path))


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file's content in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(value: object) -> str:
    """Return a 24-character hash of a JSON-serializable value."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def strip_directories(name: str) -> str:
    """Reduce an absolute path to its file name, so that shared pages do not leak directories.

    Any other `name` is returned unchanged.
    """
    return Path(name).name if Path(name).is_absolute() else name
