"""Cache of downloaded maps and boundaries, shared by all runs and workspaces."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from groundsight.errors import InputError
from groundsight.io.cache import get_cache_directory
from groundsight.io.http import ServiceError

MAX_CACHE_AGE_DAYS = 30
_MAX_AGE_VARIABLE = "GROUNDSIGHT_MAP_MAX_DAYS"
_SECONDS_PER_DAY = 86_400
_RETENTION_DAYS = 180

logger = logging.getLogger(__name__)


def get_or_fetch_file(name: str, fetch: Callable[[Path], None]) -> Path:
    """Return the path of the cache entry `name`, calling `fetch(path)` if it is missing or stale.

    `fetch` must write atomically. If it raises ServiceError, a stale entry is returned with a
    warning; without one, the error propagates.
    """
    path = get_cache_directory() / "maps" / name
    path.parent.mkdir(exist_ok=True)
    with FileLock(path.with_name(f".{name}.lock")):
        age_days = (
            (time.time() - path.stat().st_mtime) / _SECONDS_PER_DAY if path.exists() else None
        )
        if age_days is None or max(age_days, 0) >= _get_max_age_days():
            try:
                fetch(path)
            except ServiceError as error:
                if age_days is None:
                    raise
                logger.warning("Using a cached download that is %.0f days old. %s", age_days, error)
            else:
                _prune_expired_files(path)
    return path


def _prune_expired_files(current_file: Path) -> None:
    """Delete entries that expired over `_RETENTION_DAYS` ago and were not requested since."""
    cutoff_s = time.time() - (_get_max_age_days() + _RETENTION_DAYS) * _SECONDS_PER_DAY
    for file in current_file.parent.glob("[!.]*"):
        with suppress(OSError):  # another process may prune concurrently
            if file != current_file and file.stat().st_mtime < cutoff_s:
                file.unlink()


def copy_oldest_mtime(path: Path, sources: list[Path]) -> None:
    """Set the mtime of `path` to the oldest among `sources`, so that it expires with them."""
    oldest_s = min(source.stat().st_mtime for source in sources)
    os.utime(path, (oldest_s, oldest_s))


def _get_max_age_days() -> float:
    text = os.environ.get(_MAX_AGE_VARIABLE, "").strip() or str(MAX_CACHE_AGE_DAYS)
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"{_MAX_AGE_VARIABLE} must be a number of days, such as 7, got {text!r}.")
    return float(text)
