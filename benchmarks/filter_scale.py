"""Time and memory of the filter's metadata and geometry steps, by default on ten million pictures.

python -m benchmarks.filter_scale [ROW_COUNT]
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY, run_command
from groundsight.pipeline.graph import build_stage_graph
from groundsight.pipeline.runner import update_stages
from groundsight.pipeline.settings import load_settings
from groundsight.schemas import build_picture_table
from groundsight.workspace import open_workspace
from groundsight.workspace.layout import OBJECTS, PICTURE_LIST

BATCH_SIZE = 500_000


def write_pictures(path: Path, objects: pd.DataFrame, row_count: int) -> None:
    """Write a picture list of `row_count` Commons photos within about 100 m of `objects`.

    Half of them share their position with another, and a fifth have a heading.
    """
    random = np.random.default_rng(0)
    corners = shapely.bounds(objects.geometry.to_numpy())[:, :2]
    writer = None
    for start in range(0, row_count, BATCH_SIZE):
        indices = np.arange(start, min(start + BATCH_SIZE, row_count))
        coordinates = corners[random.integers(len(corners), size=len(indices))]
        coordinates += random.uniform(-0.001, 0.001, coordinates.shape)
        coordinates[1::4] = coordinates[3::4]
        ids = pd.Series(indices).astype("str")
        batch = pd.DataFrame(coordinates, columns=["lon", "lat"]).assign(
            picture_id="commons/" + ids,
            source="commons",
            heading=np.where(indices % 5 == 0, random.uniform(0, 360, len(indices)), np.nan),
            hfov=65.0,
            projection="perspective",
            taken_at=pd.to_datetime(
                random.integers(1.2e9, 1.7e9, len(indices)), unit="s", utc=True
            ),
            author="user " + ids.str[-5:],
            licence="CC-BY-4.0",
            url="https://example.org/photos/" + ids,
            file_stamp="online:" + ids,
        )
        build_picture_table(batch).to_parquet(path.with_name("batch"), index=False)
        table: pa.Table = pq.read_table(path.with_name("batch"))
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def run_synthetic_pictures_stage(root: Path, row_count: int) -> None:
    """Run the `pictures` stage of the workspace `root` with `write_pictures` as its source."""
    with open_workspace(root) as workspace:

        def write_picture_list(context):
            write_pictures(
                context.get_output_path(PICTURE_LIST), workspace.read_table(OBJECTS), row_count
            )
            return {"sources": {"commons": row_count}, "usable": row_count}

        stages = {stage.name: stage for stage in build_stage_graph()}
        stages["pictures"] = replace(stages["pictures"], run=write_picture_list)
        update_stages(workspace, stages.values(), ["pictures"], load_settings(workspace))


def main() -> None:
    """Print the time of each step, and the totals of the command."""
    row_count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        osm_path = DATA_DIRECTORY / "osm-large" / "berlin.osm.pbf"
        building_count = gs.run_objects(root, osm_path)["buildings"]
        run_synthetic_pictures_stage(root, row_count)
        skip = ["--skip", "similarity", "--skip", "detector"]
        start_times = os.times()
        summary, seconds, peak_gb = run_command("filter", root, *skip)
        cpu_s = sum(os.times()[2:4]) - sum(start_times[2:4])
    print(f"`groundsight filter` on {row_count:,} pictures among {building_count:,} buildings")
    for step in summary["steps"]:
        print(f"  {step['step']}: {step['left']:,} remaining, {step['seconds']:.1f} s")
    print(f"  total: {seconds:.0f} s, {cpu_s:.0f} CPU s, {peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
