"""`export --crops`: the accepted views as JPEG files, with an index of their credits."""

import logging
from functools import partial
from itertools import batched
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight._progress import show_progress
from groundsight._typing import AnyPath
from groundsight.commands.inputs import list_workspace_inputs
from groundsight.errors import InputError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import compute_digest
from groundsight.outputs.crops import check_crop_size, load_crops
from groundsight.outputs.map_data import find_indoor_picture_ids
from groundsight.outputs.spreadsheet import write_escaped_csv
from groundsight.pictures.licences import find_private, find_shareable
from groundsight.pipeline.finished_map import open_finished_map, read_use_batches, read_views
from groundsight.schemas import compute_membership_mask
from groundsight.summaries import CropsSummary
from groundsight.workspace import recover_workspace
from groundsight.workspace.overwrite import OutputGuard, is_modified, read_checksums

logger = logging.getLogger(__name__)

_COMMAND, _INDEX_FILE = "export", "index.csv"
_USE_COLUMNS = ["object_id", "final_use", "final_use_source", "use", "confidence", "osm_label"]
_INDEX_COLUMNS = [
    *("file", *_USE_COLUMNS, "rank", "size_px"),
    *("picture_id", "source", "author", "licence", "url", "taken_at"),
]
_PICTURES_PER_BATCH = 500
_MAX_STEM_CHARS = 60


def export_crops(
    workspace: AnyPath,
    directory: AnyPath,
    *,
    size_px: int = 512,
    overwrite: bool = False,
    include_own_pictures: bool = False,
) -> CropsSummary:
    """Write each accepted view as a JPEG file, and index.csv with their uses and credits.

    Pictures with a closed or unknown licence are omitted. Unchanged crops of an earlier export
    that this one omits are deleted, since they may have become private.

    Args:
        workspace: A workspace with a finished map.
        directory: The output directory.
        size_px: The side of a crop. If its picture is unavailable, the thumbnail is written.
        overwrite: Replace files that `export` did not write, or that have changed since.
        include_own_pictures: Also write the crops of your own outdoor pictures.

    Returns:
        The paths, and the counts of written crops and of omitted crops by reason.

    Raises:
        InputError: A file in `directory` must not be replaced, or the map is out of date.
        WorkspaceError: `workspace` has no map, or a run changed it while it was being read.
    """
    check_crop_size(size_px)
    output_directory = Path(directory).expanduser().absolute()
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory} is a file: give a directory for the crops.")
    with open_finished_map(recover_workspace(workspace).root) as opened:
        views = read_views(opened, pc.scalar(True)).drop(columns="kind", errors="ignore")
        uses = pd.concat(
            batch.loc[
                compute_membership_mask(batch["object_id"], views["object_id"]),
                [*_USE_COLUMNS, "kind"],
            ]
            for batch in read_use_batches(opened)
        )
    indoor_ids = find_indoor_picture_ids(views, uses)
    views = views[views["counts"]].merge(uses, on="object_id")
    reasons = _find_omission_reasons(views, indoor_ids, include_own_pictures)
    if (reasons == "indoor").any() and "room_score" not in views:
        logger.warning(
            "Your own pictures are omitted, because the evidence has no `room_score` column. "
            "Run `groundsight classify`, then export again."
        )
    views = views[reasons.isna()]
    views = views.assign(file=_build_file_names(views))

    index_path = output_directory / _INDEX_FILE
    paths = [index_path, *(output_directory / name for name in views["file"])]
    OutputGuard(_COMMAND, paths, list_workspace_inputs(opened), overwrite=overwrite)
    output_directory.mkdir(parents=True, exist_ok=True)
    sizes_px = _write_crops(opened.root, views, output_directory, size_px, overwrite)
    index = views.assign(size_px=views["file"].map(sizes_px).astype("Int32"))
    index = index.dropna(subset="size_px").sort_values(["object_id", "rank"])
    with (
        OutputGuard(_COMMAND, [index_path], overwrite=overwrite).record_writes(),
        write_atomically(index_path) as temporary_path,
    ):
        write_escaped_csv([index[_INDEX_COLUMNS]], temporary_path)
    _delete_stale_crops(output_directory, set(sizes_px))
    return {
        "directory": str(output_directory),
        "index": str(index_path),
        "crops": len(index),
        "thumbnails": int((index["size_px"] < size_px).sum()),
        "withheld_for_licence": int((reasons == "licence").sum()),
        "withheld_own": int((reasons == "own").sum()),
        "withheld_indoor": int((reasons == "indoor").sum()),
        "unavailable": len(views) - len(index),
    }


def _find_omission_reasons(
    views: pd.DataFrame, indoor_ids: pd.Series, include_own_pictures: bool
) -> pd.Series:
    """Return why each view is withheld, or null. The rules are those of an exported page."""
    reasons, is_private = pd.Series(None, views.index, "str"), find_private(views)
    if include_own_pictures:
        is_flagged = views["indoor"].fillna(False).astype(bool)
        is_indoor = is_flagged | compute_membership_mask(views["picture_id"], indoor_ids)
        reasons = reasons.mask(is_private & is_indoor, "indoor")
    else:
        reasons = reasons.mask(is_private, "own")
    return reasons.mask(~find_shareable(views), "licence")


def _build_file_names(views: pd.DataFrame) -> pd.Series:
    """The digest separates ids that differ only in case, punctuation or non-ASCII characters."""
    stems = views["object_id"].str.replace(r"[^A-Za-z0-9]+", "_", regex=True)
    names = [
        f"{stem[:_MAX_STEM_CHARS]}-{rank}-{compute_digest(object_id)[:8]}.jpg"
        for stem, rank, object_id in zip(stems, views["rank"], views["object_id"], strict=True)
    ]
    return pd.Series(names, views.index, "str")


def _write_crops(
    workspace_root: Path, views: pd.DataFrame, directory: Path, size_px: int, overwrite: bool
) -> dict[str, int]:
    """Write the available crops of `views`, and return the side of each by file name."""

    def save_crops(temporary_directory: Path, picture_views: pd.DataFrame) -> dict[str, int]:
        crops = load_crops(workspace_root, size_px, picture_views)
        pairs = zip(picture_views["file"], picture_views["key"], strict=True)
        crops_by_name = {name: crops[key] for name, key in pairs if key in crops}
        for name, crop in crops_by_name.items():
            crop.save(temporary_directory / name, quality=90)
        return {name: crop.width for name, crop in crops_by_name.items()}

    sizes_px: dict[str, int] = {}
    groups = (group for _, group in views.groupby("picture_id"))
    with show_progress("Writing crops", len(views)) as advance:
        # Each atomic write lists the directory, so one write holds many files.
        for batch in batched(groups, _PICTURES_PER_BATCH):
            paths = [directory / name for group in batch for name in group["file"]]
            guard = OutputGuard(_COMMAND, paths, overwrite=overwrite)
            with guard.record_writes(), write_atomically(paths[0]) as temporary_path:
                save = partial(save_crops, temporary_path.parent)
                for saved in map_with_prefetch(save, batch, count_usable_cores()):
                    sizes_px |= saved
                    advance(len(saved))
    return sizes_px


def _delete_stale_crops(directory: Path, current_names: set[str]) -> None:
    for path in directory.glob("*.jpg"):
        checksums = set() if path.name in current_names else read_checksums(_COMMAND, path)
        if checksums and not is_modified(path, checksums):
            path.unlink()
