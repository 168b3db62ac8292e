"""Draw contact sheets of a workspace's accepted and rejected crops for visual inspection.

python -m benchmarks.contact_sheets WORKSPACE OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw

from groundsight.evidence.street.cropping import crop_picture_views
from groundsight.outputs.geopackage import read_geopackage

SIDE_PX, CAPTION_PX, COLUMN_COUNT, ROW_COUNT = 160, 14, 10, 8


def draw_sheet(views: pd.DataFrame, captions: list[str]) -> Image.Image:
    """Return a grid of the crops of `views`, with a caption below each."""
    row_count = -(-len(views) // COLUMN_COUNT)
    sheet = Image.new("RGB", (COLUMN_COUNT * SIDE_PX, row_count * (SIDE_PX + CAPTION_PX)), "white")
    for index, caption in enumerate(captions):
        left, top = index % COLUMN_COUNT * SIDE_PX, index // COLUMN_COUNT * (SIDE_PX + CAPTION_PX)
        sheet.paste(
            Image.fromarray(crop_picture_views(views.iloc[[index]], SIDE_PX)[0]), (left, top)
        )
        ImageDraw.Draw(sheet).text((left + 2, top + SIDE_PX), caption, fill="black", font_size=11)
    return sheet


def main(workspace: Path, output_directory: Path) -> None:
    """Write the sheets as accepted-*.jpg and rejected-*.jpg."""
    output_directory.mkdir(parents=True, exist_ok=True)
    uses = read_geopackage(workspace / "map.gpkg")[["object_id", "use", "confidence"]]
    views = pd.read_parquet(workspace / "evidence.parquet").merge(uses, on="object_id")
    for is_accepted, group in views.groupby("counts"):
        for start in range(0, len(group), COLUMN_COUNT * ROW_COUNT):
            page = group.iloc[start : start + COLUMN_COUNT * ROW_COUNT]
            captions = [
                f"{view.object_id} {view.use} {view.confidence:.2f}"
                if is_accepted
                else view.object_id
                for view in page.itertuples()
            ]
            name = f"{'accepted' if is_accepted else 'rejected'}-{start:05}.jpg"
            draw_sheet(page, captions).save(output_directory / name, quality=88)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
