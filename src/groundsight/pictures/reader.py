"""Construction of the pictures table from directories, picture files and user tables."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import geopandas as gpd
import pandas as pd

from groundsight.errors import InputError
from groundsight.io import images
from groundsight.io.temporary_input import open_temporary_input
from groundsight.options import create_type_error
from groundsight.pictures.directory import list_directory_rows
from groundsight.pictures.frames import write_picture_frame
from groundsight.pictures.intrinsics import compute_hfov_deg
from groundsight.pictures.metadata import METADATA_COLUMNS, read_metadata
from groundsight.pictures.sources import SourceOptions
from groundsight.pictures.table import find_swapped_positions, read_table_rows
from groundsight.pose.declination import apply_declination
from groundsight.pose.track_heading import infer_track_headings
from groundsight.schemas import PICTURE_COLUMNS, build_picture_table, conform_to_schema

type SourcePath = str | os.PathLike[str]


def read_pictures(
    *sources: SourcePath | pd.DataFrame | Iterable[SourcePath | pd.DataFrame],
) -> gpd.GeoDataFrame:
    """Read the position, heading and intrinsics of local pictures, without decoding pixels.

    Args:
        *sources: Paths, or iterables of paths, of directories (searched recursively), picture files
            or tables of pictures. A table may also be a DataFrame. Its values override the files'
            metadata.

    Returns:
        One row per picture, with the camera position as geometry and angles in degrees. An unusable
            picture keeps its row, with the cause in `skip_reason`.

    Raises:
        InputError: `sources` is empty, a path does not exist, or a table is invalid.
    """
    items = [
        source
        for group in sources
        for source in (
            group
            if isinstance(group, Iterable) and not isinstance(group, str | bytes | pd.DataFrame)
            else [group]
        )
    ]
    if not items:
        raise InputError(
            "`sources` is empty. Pass a directory, a picture file or a table of pictures."
        )
    with ExitStack() as stack:
        paths = [_convert_to_path(source, stack) for source in items]
        return finalize_picture_table(_read_source_metadata(paths))


def _convert_to_path(source: object, stack: ExitStack) -> Path:
    """Return the path `source`, or that of a DataFrame's copy, which `stack` deletes."""
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser()
    if not isinstance(source, pd.DataFrame):
        raise create_type_error("sources", source, "paths or DataFrames")
    path = stack.enter_context(open_temporary_input("sources"))
    write_picture_frame(source, path, "sources")
    return path


def _read_source_metadata(sources: list[Path]) -> pd.DataFrame:
    listed = pd.concat(map(_list_source, sources), keys=range(len(sources)))
    source_indices = listed.index.get_level_values(0)
    listed = listed.reset_index(drop=True)
    listed["skip_reason"] = listed["skip_reason"].mask(_find_duplicate_files(listed), "duplicate")
    listed["picture_id"] = _deduplicate_ids(listed["picture_id"], listed["skip_reason"].notna())
    file_metadata = read_metadata(listed["path"])
    for source_index, table_positions in (
        listed[["path", "lon", "lat"]].dropna().groupby(source_indices.to_series(listed.index))
    ):
        swapped = find_swapped_positions(sources[source_index], table_positions, file_metadata)
        listed.loc[table_positions.index[swapped], "skip_reason"] = "position_swapped"
    return _update_intrinsics(_merge_file_metadata(listed, file_metadata), listed, file_metadata)


def finalize_picture_table(pictures: pd.DataFrame, *, use_tracks: bool = True) -> gpd.GeoDataFrame:
    """Validate rows of METADATA_COLUMNS, correct their headings and return the pictures table.

    With `use_tracks`, missing and stuck headings are inferred from the camera's track.
    """
    pictures = pictures.assign(
        skip_reason=pictures["skip_reason"].fillna(_find_skip_reasons(pictures))
    )
    pictures = apply_declination(pictures)
    pictures = infer_track_headings(pictures) if use_tracks else pictures.assign(on_track=False)
    pictures["heading"] = pictures["heading"] % 360 % 360  # a single modulo maps -1e-20 to 360
    return build_picture_table(
        pictures.drop(columns=[name for name in METADATA_COLUMNS if name.startswith("_")])
    )


def _list_source(source: Path) -> pd.DataFrame:
    if not source.exists():
        raise InputError(
            f"Picture source {source} does not exist. Pass a directory, a picture file or a table "
            "of pictures."
        )
    if source.is_dir() or source.suffix.lower() in images.IMAGE_SUFFIXES:
        rows = list_directory_rows(source)
    else:
        rows = read_table_rows(source)
    return conform_to_schema(rows, PICTURE_COLUMNS)


def _find_duplicate_files(listed: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows that repeat a file.

    Table rows take priority, as they have more data.
    """
    usable = listed.loc[listed["skip_reason"].isna(), ["source", "path"]]
    paths = usable.sort_values("source", key=lambda names: names == "folder", kind="stable")["path"]
    resolve_directory: Callable[[str], str] = cache(os.path.realpath)

    def resolve_path(path: str) -> str:
        directory, name = os.path.split(path)
        return os.path.normcase(resolve_directory(directory) + os.sep + name)

    return paths.map(resolve_path).duplicated().reindex(listed.index, fill_value=False)


def _deduplicate_ids(ids: pd.Series, skipped: pd.Series) -> pd.Series:
    """Append "#2", "#3", ... to repeated ids. The first row not `skipped` keeps the plain id."""
    ids = ids[skipped.sort_values(kind="stable").index]
    while (repeated := ids.duplicated()).any():
        ids = ids.mask(repeated, ids + "#" + (ids.groupby(ids).cumcount() + 1).astype("str"))
    return ids


def _merge_file_metadata(listed: pd.DataFrame, file_metadata: pd.DataFrame) -> pd.DataFrame:
    """Fill the null cells of `listed` from `file_metadata`."""
    # Such a table copies EXIF's direction, which is not the centre of a partial panorama..
    if "_magnetic" in listed:
        is_partial_panorama = (file_metadata["projection"] == "equirectangular") & (
            file_metadata["hfov"] < 360
        )
        is_copied_from_exif = (
            is_partial_panorama & listed["_magnetic"].notna() & file_metadata["heading"].notna()
        )
        listed = listed.assign(heading=listed["heading"].mask(is_copied_from_exif))
    has_table_heading = listed["heading"].notna()
    file_metadata = file_metadata.assign(
        _magnetic=file_metadata["_magnetic"].mask(
            has_table_heading, listed.get("_magnetic", False)
        ),
        heading_source=file_metadata["heading_source"].mask(has_table_heading, "table"),
        recorded_heading=file_metadata["recorded_heading"].mask(
            has_table_heading, listed["heading"]
        ),
    )
    merged_columns = {name: listed[name].fillna(file_metadata[name]) for name in PICTURE_COLUMNS}
    return listed.assign(**(dict(file_metadata.items()) | merged_columns))


def _update_intrinsics(
    pictures: pd.DataFrame, listed: pd.DataFrame, file_metadata: pd.DataFrame
) -> pd.DataFrame:
    """Recompute the angles of the rows whose table overrides the file's projection."""
    changed = file_metadata["projection"].notna() & (
        pictures["projection"] != file_metadata["projection"]
    )
    cameras = pictures.loc[changed, ["projection", "_focal_35mm", "width_px", "height_px"]]
    hfov = [compute_hfov_deg(*camera) for camera in cameras.itertuples(index=False)]
    hfov = listed["hfov"].fillna(pd.Series(hfov, cameras.index, dtype="float64"))
    return pictures.assign(
        hfov=pictures["hfov"].mask(changed, hfov),
        vfov=pictures["vfov"].mask(changed, listed["vfov"]),
        pitch=pictures["pitch"].mask(changed, listed["pitch"]),
    )


def _find_skip_reasons(pictures: pd.DataFrame) -> pd.Series:
    lon, lat, hfov = pictures["lon"].abs(), pictures["lat"].abs(), pictures["hfov"]
    is_perspective = pictures["projection"] == "perspective"
    return pd.Series(index=pictures.index, dtype="str").case_when(
        [
            (lon.isna() | lat.isna(), "no_position"),
            ((lon > 180) | (lat > 90), "position_out_of_range"),
            ((lon < 1e-4) & (lat < 1e-4), "position_at_0_0"),
            ((hfov > 360) | (is_perspective & (hfov >= 180)), "impossible_field_of_view"),
        ]
    )


def apply_date_filter(pictures: pd.DataFrame, options: SourceOptions) -> pd.DataFrame:
    """Set `skip_reason` for pictures that are undated or outside `options.date_range`, if set.

    Raises InputError if that would skip every usable picture.
    """
    first, last = options.date_range
    if not (first or last):
        return pictures
    days = pictures["taken_at"].dt.strftime("%Y-%m-%d")
    outside = (days < str(first or "")) | (days > str(last or "9999"))
    reasons = pictures["skip_reason"]
    usable = reasons.isna()
    if usable.any() and (days.isna() | outside)[usable].all():
        known_days = days[usable].dropna()
        date_summary = (
            f"run from {known_days.min()} to {known_days.max()}"
            if len(known_days)
            else "are unknown"
        )
        raise InputError(
            f"No picture is within `since` (`--since`) {options.since} and `until` (`--until`) "
            f"{options.until}: the capture dates {date_summary}. Widen the range."
        )
    reasons = reasons.mask(usable & outside, "outside_dates").mask(usable & days.isna(), "undated")
    return pictures.assign(skip_reason=reasons)
