"""The `encode_views` stage: crop and embed the best views of each object.

Tiles partition the objects, and an object gets its views from all cameras, so neither a tile's edge
nor an object's size changes a result.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from groundsight.errors import InputError
from groundsight.evidence.street.extractor import ATTEMPTS_PER_VIEW, select_and_encode_views
from groundsight.evidence.street.occlusion import OcclusionClassifier
from groundsight.geometry.morton import compute_tile_starts
from groundsight.io.parquet import read_batches, read_matching_rows
from groundsight.models.encoder import Encoder
from groundsight.pipeline import tiling
from groundsight.pipeline.fingerprints import require_picture_sources
from groundsight.pipeline.stage import StageContext
from groundsight.pipeline.stores import WorkspaceStores
from groundsight.pipeline.tables import read_classes, read_pictures, write_skip_reasons
from groundsight.workspace import Summary, layout

VIEWS_PER_TILE = 3000  # their crops take up to 450 MB of memory


class _EncodingJob(NamedTuple):
    candidates_path: Path
    kinds: list[str]  # of the objects that some class applies to
    max_views: int
    occlusion_classifier: OcclusionClassifier
    stores: WorkspaceStores


class _TileResult(NamedTuple):
    counts: dict[str, int]
    skip_reasons: dict[str, str]  # by picture_id
    device: str


def write_encoded_views(context: StageContext) -> Summary:
    """Write the encoded views with their embedding keys, and the reasons of unreadable pictures."""
    options, executor = context.options, context.executor
    classes, path = read_classes(context), context.get_path(layout.CANDIDATE_VIEWS)
    if not any(context.get_stage_summary("objects")[f"{kind}s"] for kind in classes.kinds):
        raise InputError(
            f"No class of '{classes.name}' applies to these objects: check each `applies_to`."
        )
    workload = _count_views_by_morton_code(path, classes.kinds, options.max_views)
    if workload.empty:
        raise _create_no_views_error({})
    tile_size = min(VIEWS_PER_TILE, workload.sum() / executor.min_tile_count)
    starts = compute_tile_starts(workload.index.to_numpy(np.int64), tile_size, workload)
    encoder = executor.open_encoder(options.encoding)
    with tiling.open_tiles(context, starts) as tiles, executor.open_stores(context.root) as stores:
        job = _EncodingJob(
            path, classes.kinds, options.max_views, OcclusionClassifier(encoder), stores
        )
        results = executor.map_tiles_with_encoder(
            "Encoding views", partial(_encode_tile, job), tiles, options.encoding
        )
        reasons = {key: text for result in results for key, text in result.skip_reasons.items()}
        _check_missing_pictures(context, reasons)
        counts = pd.DataFrame(result.counts for result in results).sum().to_dict()
        if not counts["views_looked_at"]:
            raise _create_no_views_error(reasons)
        tiling.merge_tile_outputs(tiles, context.get_output_path(layout.EVIDENCE))
        return {
            "device": ", ".join(sorted({result.device for result in results})),
            "precision": encoder.precision,
            **counts,
            "downloaded": stores.download_count,
            "skipped": write_skip_reasons(context, layout.ENCODING_SKIPS, reasons),
        }


def _count_views_by_morton_code(path: Path, kinds: list[str], max_views: int) -> pd.Series:
    """Return an upper bound of the views to encode, by the Morton code of their objects."""
    counts = [pd.Series(dtype=int)]
    for views in read_batches(path, [tiling.MORTON_COLUMN, "object_id", "kind"]):
        per_object = views[views["kind"].isin(kinds)].groupby([tiling.MORTON_COLUMN, "object_id"])
        attempts = per_object.size().clip(upper=ATTEMPTS_PER_VIEW * max_views)
        counts.append(attempts.groupby(tiling.MORTON_COLUMN).sum())
    return pd.concat(counts).groupby(level=0).sum()


def _encode_tile(job: _EncodingJob, encoder: Encoder, tile: tiling.Tile) -> _TileResult:
    views = tile.read_rows(job.candidates_path)
    views = views[views["kind"].isin(job.kinds)]
    # The range of camera codes prunes row groups; the ids alone would scan the whole table.
    codes, field = views[tiling.CAMERA_MORTON_COLUMN], pc.field(tiling.CAMERA_MORTON_COLUMN)
    is_same_picture = pc.field("picture_id").isin(views["picture_id"].unique())
    picture_views = read_matching_rows(
        job.candidates_path, (field >= codes.min()) & (field <= codes.max()) & is_same_picture
    )
    result = select_and_encode_views(
        views.drop(columns=tiling.CAMERA_MORTON_COLUMN),
        picture_views,
        encoder,
        job.occlusion_classifier,
        job.stores.embedding_storage,
        job.max_views,
    )
    tile.write_output(result.views)
    is_visible = result.views.groupby("object_id")["counts"].any()
    counts = {
        "hidden": int((~is_visible).sum()),
        "views_looked_at": len(result.views),
        "views_counted": int(result.views["counts"].sum()),
        "encoded": result.encoded_count,
    }
    return _TileResult(counts, result.unreadable_reasons, encoder.device)


def _check_missing_pictures(context: StageContext, reasons: dict[str, str]) -> None:
    """Refuse a map that would lack pictures only because their storage was unavailable."""
    if missing_ids := [key for key, reason in reasons.items() if reason == "file_missing"]:
        pictures = read_pictures(context, ["picture_id", "path"])
        for path in pictures.loc[pictures["picture_id"].isin(missing_ids), "path"].dropna():
            if Path(path).exists():
                raise InputError(
                    f"Could not open {path} when it was needed, although it exists now. Do not "
                    "move pictures during a run, and mount them at the same path on every node."
                )
        require_picture_sources(context)


def _create_no_views_error(skip_reasons: dict[str, str]) -> InputError:
    if reasons := ", ".join(sorted(set(skip_reasons.values()))):
        return InputError(f"No linked picture can be read ({reasons}): restore them or use others.")
    return InputError(
        "No picture shows an object large enough to classify: use nearer or larger pictures."
    )
