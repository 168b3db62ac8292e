"""A temporary file that stands in for an in-memory argument."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from groundsight.errors import InputError


@contextmanager
def open_temporary_input(parameter: str) -> Iterator[Path]:
    """Yield the path for a Parquet copy of `parameter`. Errors name the parameter, not the path."""
    with tempfile.TemporaryDirectory(prefix="groundsight-", ignore_cleanup_errors=True) as name:
        path = Path(name, f"{parameter}.parquet")
        try:
            yield path
        except InputError as error:
            if str(path) not in str(error):
                raise
            raise InputError(str(error).replace(str(path), f"`{parameter}`")) from error
