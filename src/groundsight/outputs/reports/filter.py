"""funnel.html: the picture count after each filter step, with samples of the dropped pictures."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.dataset

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight.errors import PictureError
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import strip_directories
from groundsight.io.images import decode_upright_image
from groundsight.outputs.reports.side_script import SideScript
from groundsight.outputs.templates import encode_base64, render_template
from groundsight.picture_filter.checks import RowIndices
from groundsight.picture_filter.runner import FilterResult
from groundsight.pictures.licences import is_private, is_shareable
from groundsight.pictures.services import local_paths
from groundsight.schemas import SUBJECT_COLUMNS
from groundsight.workspace import Summary

_MAX_GALLERY_PICTURES = 12
_THUMBNAIL_PX = 200
_CARD_COLUMNS = ["picture_id", "source", "path", "file_stamp", "author", "licence", "url"]
_DROP_REASON_DESCRIPTIONS = {
    "position_not_unique": "Another picture has the same position.",
    "no_heading": "No compass heading is known.",
    "no_building_in_sight": "No building lies along the heading, within the distance.",
    "building_unlabelled": "The building along the heading has no label.",
    "not_like_a_building": "The similarity is below the threshold.",
    "no_building_detected": "The detector found no building that is clear and large enough.",
}
_MEASUREMENT_FORMATS = {
    "similarity": "similarity {:.2f}",
    "detector_score": "score {:.2f}",
    "detector_size": "size {:.2f}",
    "distance_m": "{:.0f} m",
}


def write_filter_report(
    path: Path, summary: Summary, result: FilterResult, pictures_file: Path
) -> None:
    """Write the HTML report to `path`, with private pictures in a side script.

    `path` must be in the workspace directory, against which picture paths are resolved. The row
    indices in `result` refer to the Parquet table `pictures_file`.
    """
    groups = [
        (
            f"Dropped by {step_result.step}: {reason}",
            _DROP_REASON_DESCRIPTIONS.get(reason, "The file cannot be used."),
            rows,
        )
        for step_result in result.step_results
        for reason, rows in step_result.dropped_rows.items()
    ]
    groups.append(
        ("Kept", "A rectangle marks the region of a snapshot that is classified.", result.kept_rows)
    )
    rng = np.random.default_rng(0)
    samples = [
        np.sort(rng.choice(rows, min(len(rows), _MAX_GALLERY_PICTURES), replace=False))
        for _, _, rows in groups
    ]
    pictures = _read_picture_rows(pictures_file, np.concatenate(samples))
    pictures = pictures.assign(path=local_paths(path.parent, pictures))
    pictures = pictures.join(result.attributes[[*_MEASUREMENT_FORMATS, *SUBJECT_COLUMNS]])
    card_iterator = map_with_prefetch(
        _build_gallery_card, (row for _, row in pictures.iterrows()), count_usable_cores()
    )
    cards = dict(zip(pictures.index, card_iterator, strict=True))
    galleries = [
        {
            "heading": heading,
            "note": note,
            "count": len(rows),
            "cards": [cards[index] for index in sample],
        }
        for (heading, note, rows), sample in zip(groups, samples, strict=True)
    ]
    template = Path(__file__).with_name("funnel.html")
    side_script = SideScript(path)
    page = render_template(
        template,
        title=path.parent.name,
        summary=summary,
        galleries=galleries,
        side_script=side_script,
    )
    with write_atomically(path) as temporary_path:
        side_script.write_file(temporary_path.parent)
        temporary_path.write_text(page, encoding="utf-8")


def _read_picture_rows(pictures_file: Path, rows: RowIndices) -> pd.DataFrame:
    table = pyarrow.dataset.dataset(pictures_file)
    return table.take(rows, columns=_CARD_COLUMNS, batch_readahead=1).to_pandas().set_axis(rows)


def _build_gallery_card(picture: pd.Series) -> dict[str, Any]:
    fields = picture[_CARD_COLUMNS].dropna()
    measurements = picture[list(_MEASUREMENT_FORMATS)].dropna()
    source, licence = fields.get("source", ""), fields.get("licence", "")
    card = {
        "private": is_private(source, licence),
        "name": strip_directories(picture["picture_id"]),
        "credit": ", ".join(fields.filter(["author", "licence"])),
        "url": fields["url"] if fields.get("url", "").startswith(("https://", "http://")) else None,
        "measurements": ", ".join(
            _MEASUREMENT_FORMATS[name].format(value) for name, value in measurements.items()
        ),
        "subject": picture[SUBJECT_COLUMNS].dropna().tolist(),
        "jpeg": None,
        "placeholder": "not downloaded",
    }
    if not is_shareable(source, licence):
        return card | {"placeholder": "its licence does not allow a copy"}
    if "path" not in fields:
        return card
    try:
        thumbnail = decode_upright_image(fields["path"], _THUMBNAIL_PX)
    except PictureError:
        return card | {"placeholder": "no readable file"}
    thumbnail.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX * 3 // 4))
    jpeg = io.BytesIO()
    thumbnail.save(jpeg, "JPEG", quality=80)
    return card | {"jpeg": encode_base64(jpeg.getvalue())}
