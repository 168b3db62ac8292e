"""Copying a caller's in-memory tables into the workspace, whose stages read only files."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from groundsight._typing import AnyPath
from groundsight.io.atomic_write import write_atomically
from groundsight.io.temporary_input import open_temporary_input
from groundsight.options import create_type_error
from groundsight.pictures.sources import AnySource, OnlineSource
from groundsight.workspace import open_workspace

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from pandas import DataFrame

type ObjectsInput = AnyPath | GeoDataFrame
type PicturesInput = AnySource | DataFrame | Sequence[AnySource | DataFrame]

INPUT_DIRECTORY = "inputs"


def store_objects(
    workspace: AnyPath, objects: ObjectsInput | None, parameter: str
) -> AnyPath | None:
    """Return `objects` if it is a path or None, else the path of its copy in `workspace`."""
    if objects is None or isinstance(objects, str | PathLike):
        return objects
    from groundsight.objects.frames import write_footprint_frame

    return _store_frame(workspace, objects, parameter, "footprints", write_footprint_frame)


def store_pictures(workspace: AnyPath, sources: PicturesInput, parameter: str) -> list[AnySource]:
    """Return `sources` as a list, with the path of its copy in `workspace` for each DataFrame."""

    def store_source(source: object) -> AnySource:
        if isinstance(source, str | PathLike | OnlineSource):
            return source
        import pandas as pd

        from groundsight.pictures.frames import write_picture_frame

        if not isinstance(source, pd.DataFrame):
            expected = "a path, an online source's name, a DataFrame, or a list of these"
            raise create_type_error(parameter, source, expected)
        return _store_frame(workspace, source, parameter, "pictures", write_picture_frame)

    if isinstance(sources, Sequence) and not isinstance(sources, str | bytes):
        return list(map(store_source, sources))
    return [store_source(sources)]


def _store_frame[T](
    workspace: AnyPath, frame: T, parameter: str, stem: str, write: Callable[[T, Path, str], None]
) -> Path:
    """Name the copy by its content, so that an equal table makes no stage stale."""
    with open_temporary_input(parameter) as source:
        write(frame, source, parameter)
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        with open_workspace(workspace, create=True) as opened:
            path = opened.root / INPUT_DIRECTORY / f"{stem}-{digest}.parquet"
            if not path.exists():
                opened.save_manifest()  # without it, a directory with files is no workspace
                path.parent.mkdir(exist_ok=True)
                with write_atomically(path) as temporary_path:
                    shutil.copyfile(source, temporary_path)
    return path
