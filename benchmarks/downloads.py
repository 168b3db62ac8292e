"""Download speed from a server with 100 ms of latency, and picture selection on a dense street."""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
import shapely

import groundsight as gs
from benchmarks.common import time_call
from groundsight.pictures.services import Downloader
from groundsight.workspace.layout import PICTURE_LIST

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.fake_http_server import run_server
from support.fake_services import (
    FakePanoramax,
    make_scattered_photos,
    make_track_photos,
    offset_to_lon_lat,
    write_street_osm,
)

PICTURE_COUNT = 160
FILE_BYTES = 500_000


class SlowPanoramax(FakePanoramax):
    """A fake Panoramax that pads each file by `FILE_BYTES` and delays it by 100 ms."""

    def file(self, name, width):
        response = super().file(name, width)
        response.body, response.delay_s = response.body + bytes(FILE_BYTES) + b"\xff\xd9", 0.1
        return response


def time_downloads(directory: Path, batch_size: int) -> float:
    """Return the seconds to download all pictures, requesting `batch_size` of them per call."""
    gs.run_pictures(
        directory, "panoramax", shapely.box(*offset_to_lon_lat(0, 0), *offset_to_lon_lat(400, 400))
    )
    pictures = pd.read_parquet(directory / PICTURE_LIST).assign(needed_width_px=2048)
    batches = [
        pictures[start : start + batch_size] for start in range(0, len(pictures), batch_size)
    ]
    with Downloader(directory) as downloader:
        seconds = time_call(lambda: [downloader.fetch_pictures(batch) for batch in batches])[1]
        assert downloader.downloaded == PICTURE_COUNT
    return seconds


def main() -> None:
    """Print the speedup from concurrency, and how many pictures `plan` selects."""
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        run_server(SlowPanoramax(make_scattered_photos(PICTURE_COUNT))) as server,
    ):
        directory = Path(temporary_directory)
        os.environ["GROUNDSIGHT_PANORAMAX_URL"] = server.url + FakePanoramax.base
        sequential_s, concurrent_s = (
            time_downloads(directory / str(size), size) for size in (1, PICTURE_COUNT)
        )
        print(
            f"{PICTURE_COUNT} pictures of {FILE_BYTES / 1e6} MB: {sequential_s:.1f} s sequential, "
            f"{concurrent_s:.2f} s concurrent, {sequential_s / concurrent_s:.1f} times as fast"
        )
        street = write_street_osm(directory / "street.osm", houses=50)
        for name, camera in {
            "panorama": {"hfov": 360, "size": (5760, 2880)},
            "perspective": {},
        }.items():
            server.handler = FakePanoramax(make_track_photos(1000, step_m=3, **camera))
            gs.run_to_link(directory / name, street, "panoramax")
            plan = gs.run_plan(directory / name)
            print(
                f"1 km with {name} pictures every 3 m: {plan['downloads']} of {plan['pictures']} "
                f"are selected, for {plan['objects_seen']} of {plan['objects']} houses"
            )


if __name__ == "__main__":
    main()
