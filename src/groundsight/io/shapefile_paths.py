"""The files that make up a shapefile."""

import glob
from pathlib import Path

_COMPONENT_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_INDEX_SUFFIXES = (".qix", ".sbn", ".sbx")


def list_shapefile_paths(path: Path, *, written_only: bool = False) -> list[Path]:
    """Return the .shp file `path` and the sidecar files that are written with it.

    Unless `written_only`, add existing spatial indexes and sidecars whose suffix differs in case.
    """
    paths = [path, *map(path.with_suffix, _COMPONENT_SUFFIXES[1:])]
    if written_only:
        return paths
    siblings = path.parent.glob(f"{glob.escape(path.stem)}.???")
    suffixes = _COMPONENT_SUFFIXES + _INDEX_SUFFIXES
    return list(
        dict.fromkeys(
            paths + [sibling for sibling in siblings if sibling.suffix.lower() in suffixes]
        )
    )
