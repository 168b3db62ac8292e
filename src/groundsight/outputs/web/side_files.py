"""Side directories of a map page, which hold overflow crops and private pictures."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from groundsight.outputs.thumbnails import ThumbnailStore

_SIDE_FILE_NAME = re.compile(r"[0-9a-f]{24}\.webp|views-\d+\.js")


def write_side_directory(
    directory: Path,
    crop_keys: Collection[str],
    thumbnails: ThumbnailStore,
    scripts: Iterable[tuple[str, str]] = (),
) -> None:
    """Write the crops and `scripts` (file name, text) to `directory`, and delete stale ones.

    A stale crop may have become private or restricted. Files that do not match the generated names
    are preserved. The directory is removed if it is empty.
    """
    names = (path.name for path in directory.glob("*"))
    stale_names = set(filter(_SIDE_FILE_NAME.fullmatch, names))
    for key in crop_keys:
        path = directory / f"{key}.webp"
        is_written = path.name in stale_names and path.stat().st_size
        if not is_written and (webp := thumbnails.get(key)):
            _write_file(path, webp)
        stale_names.discard(path.name)
    for name, text in scripts:
        _write_file(directory / name, text.encode())
        stale_names.discard(name)
    for name in stale_names:
        (directory / name).unlink()
    with suppress(OSError):  # the directory is missing or not empty
        directory.rmdir()


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
