"""External merge sort, through a temporary file, for tables that may not fit in memory."""

import errno
import io
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from groundsight.errors import InputError

SORT_KEY_COLUMN = "sort key"  # cannot collide with a stored tag or user column

_IN_MEMORY_BYTES = 16 << 20  # smaller inputs are never written to disk
_RUN_BYTES = 32 << 20
_CHUNK_ROWS = 2000


def create_disk_full_error() -> InputError:
    """Return the error that reports a full temporary directory."""
    return InputError(
        f"The disk of {tempfile.gettempdir()} filled up while the map was read: "
        "free some space there, or set TMPDIR to a directory on a larger disk."
    )


@contextmanager
def translate_disk_full_errors() -> Iterator[None]:
    """Convert an OSError for a full disk or an exceeded quota into an InputError."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise create_disk_full_error() from error


class ExternalSorter:
    """A stable sort of table rows by an integer key.

    Rows are stored in sorted runs that are split into chunks. Memory holds only each chunk's range
    of the key and of the `indexed` columns. The added tables may have different columns.
    """

    def __init__(self, indexed: Sequence[str] = ()) -> None:
        self.rows = 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - closed below
        weakref.finalize(self, _close_ignoring_errors, self._file)
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._chunks: list[tuple[int, int, int]] = []  # (offset, byte count, row count)
        self._ranges: dict[str, list[tuple[Any, Any]]] = {
            name: [] for name in (SORT_KEY_COLUMN, *indexed)
        }

    def add(self, table: pa.Table, keys: NDArray[np.int64]) -> None:
        """Add the rows of `table`, with one sort key per row. Raises InputError on a full disk."""
        if len(table):
            self.rows += len(table)
            self._pending.append(
                table.replace_schema_metadata().append_column(SORT_KEY_COLUMN, [keys])
            )
            self._pending_bytes += table.get_total_buffer_size()
        if self._pending_bytes > _RUN_BYTES:
            self._store_run()

    def iter_batches(self, batch_size: int) -> Iterator[pa.Table]:
        """Yield the sorted rows in batches of about `batch_size`; equal keys share a batch."""
        min_keys, max_keys = self.get_chunk_ranges(SORT_KEY_COLUMN)
        order = np.argsort(min_keys)
        sizes = np.array([self._chunks[index][2] for index in order], np.int64)
        first_chunks = np.unique((np.cumsum(sizes) - sizes) // batch_size, return_index=True)[1]
        starts = np.unique(min_keys[order][first_chunks]).tolist()
        ends = [*(start - 1 for start in starts[1:]), max_keys.max(initial=0)]
        for start, end in zip(starts, ends, strict=False):
            slices = []
            for chunk in self.read_chunks(np.flatnonzero((min_keys <= end) & (max_keys >= start))):
                keys = chunk[SORT_KEY_COLUMN].to_numpy()
                slices.append(chunk[keys.searchsorted(start) : keys.searchsorted(end, "right")])
            yield _sort_by_key(slices).drop_columns(SORT_KEY_COLUMN)

    def get_chunk_ranges(self, column: str) -> NDArray[Any]:
        """Return two arrays: the minimum and the maximum of `column` in each chunk."""
        self._store_run()
        return np.array(self._ranges[column]).reshape(-1, 2).T

    def read_chunks(self, indices: Iterable[int]) -> Iterator[pa.Table]:
        """Yield the chunks at `indices`, which refer to the arrays of `get_chunk_ranges`."""
        for offset, size, _ in (self._chunks[index] for index in indices):
            self._file.seek(offset)
            yield pa.ipc.open_stream(self._file.read(size)).read_all()

    def _store_run(self) -> None:
        if not self._pending:
            return
        run = _sort_by_key(self._pending)
        self._pending, self._pending_bytes = [], 0
        with translate_disk_full_errors():
            self._file.seek(0, io.SEEK_END)
            for chunk in run.to_batches(_CHUNK_ROWS):
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, chunk.schema) as writer:
                    writer.write(chunk)
                offset = self._file.tell()
                self._chunks.append((offset, self._file.write(sink.getvalue()), len(chunk)))
                for name, ranges in self._ranges.items():
                    values = chunk[name].to_numpy()
                    ranges.append((values.min(), values.max()))
            self._file.flush()


def concatenate_tables(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate `tables`, filling columns that a table lacks with nulls."""
    return pa.concat_tables(tables, promote_options="permissive")


def _sort_by_key(tables: list[pa.Table]) -> pa.Table:
    table = concatenate_tables(tables)
    keys = table[SORT_KEY_COLUMN].to_numpy()
    return table if (keys[1:] >= keys[:-1]).all() else table.take(np.argsort(keys, kind="stable"))


def _close_ignoring_errors(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, close() fails like the write before it
        file.close()
