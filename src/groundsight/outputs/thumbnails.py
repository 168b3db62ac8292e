"""A SQLite cache of WebP thumbnails by view key, so that each crop is compressed only once."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight.errors import PictureError
from groundsight.io.database import Database
from groundsight.io.fingerprints import has_fingerprint

if TYPE_CHECKING:
    import pandas as pd

THUMBNAILS_FILE = "thumbnails.sqlite"
THUMBNAIL_SIDE_PX = 224
_BATCH_SIZE = 32
_SCHEMA = "CREATE TABLE IF NOT EXISTS thumbnails (key TEXT PRIMARY KEY, webp BLOB)"


def encode_thumbnail(crop: NDArray[np.uint8]) -> bytes:
    """Return an RGB crop as WebP, at most THUMBNAIL_SIDE_PX pixels wide and high."""
    picture = Image.fromarray(crop)
    picture.thumbnail((THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX))
    return _encode_webp(picture, quality=65)


class ThumbnailStore:
    """Thread-safe thumbnail storage. Methods raise WorkspaceError if the database fails."""

    def __init__(self, database: Database, workspace_root: Path) -> None:
        self._database, self._root = database, workspace_root

    def put(self, thumbnails: Mapping[str, bytes]) -> None:
        """Store WebP thumbnails by view key, in one transaction."""
        with self._database.open_transaction() as connection:
            connection.executemany("REPLACE INTO thumbnails VALUES (?, ?)", thumbnails.items())

    def get(self, key: str) -> bytes | None:
        """Return the WebP thumbnail of a view key, or None if it is not stored."""
        with self._database.open_transaction() as connection:
            query = "SELECT webp FROM thumbnails WHERE key = ?"
            row = connection.execute(query, (key,)).fetchone()
            return bytes(row[0]) if row else None

    def find_missing_keys(self, keys: Iterable[str]) -> set[str]:
        """Return those of `keys` that have no thumbnail."""
        query = "SELECT 1 FROM thumbnails WHERE key = ?"
        with self._database.open_transaction() as connection:
            return {key for key in keys if not connection.execute(query, (key,)).fetchone()}

    def generate_missing(self, views: pd.DataFrame) -> None:
        """Create the missing thumbnails of `views`, skipping unreadable pictures."""
        missing = views[views["key"].isin(self.find_missing_keys(views["key"].tolist()))]
        if missing.empty:
            return
        by_picture = (group for _, group in missing.groupby("picture_id"))
        crops_by_picture = map_with_prefetch(
            partial(crop_views, self._root, THUMBNAIL_SIDE_PX), by_picture, count_usable_cores()
        )
        for batch in batched(
            (crop for crops in crops_by_picture for crop in crops.items()), _BATCH_SIZE
        ):
            self.put({key: encode_thumbnail(pixels) for key, pixels in batch})


@contextmanager
def open_thumbnail_store(workspace_root: Path) -> Iterator[ThumbnailStore]:
    """Open or create the thumbnail store of a workspace."""
    path = workspace_root / THUMBNAILS_FILE
    with closing(Database(path, _SCHEMA, synchronous="NORMAL")) as database:
        yield ThumbnailStore(database, workspace_root)


def render_large_crop(workspace_root: Path, view: pd.DataFrame, side_px: int) -> bytes | None:
    """Crop the one-row `view` at `side_px` pixels; return WebP, or None if its picture changed.

    None is also returned if the picture is missing or unreadable.
    """
    pixels = crop_views(workspace_root, side_px, view).get(view["key"].iloc[0])
    return None if pixels is None else _encode_webp(Image.fromarray(pixels), quality=85)


def crop_views(root: Path, side_px: int, views: pd.DataFrame) -> dict[str, NDArray[np.uint8]]:
    """Return the crops of one picture's `views` by key, or none if it is unreadable or changed."""
    from groundsight.evidence.street.cropping import crop_picture_views

    if views["path"].isna().all():
        from groundsight.pictures.services import local_paths

        views = views.assign(path=local_paths(root, views[:1]).iloc[0])
        if views["path"].isna().all():
            return {}
    elif not has_fingerprint(views["path"].iloc[0], views["file_stamp"].iloc[0]):
        return {}  # the file has changed since it was read
    try:
        return dict(zip(views["key"], crop_picture_views(views, side_px), strict=True))
    except PictureError:
        return {}


def _encode_webp(picture: Image.Image, quality: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "WEBP", quality=quality, method=2)
    return buffer.getvalue()
