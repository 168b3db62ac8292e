"""Wall time and peak memory of each command and function on a small and a large synthetic city.

The encoder is the tiny one and the filter skips its model steps; other benchmarks time the models.
Each command runs in a new process and also covers its `run_` function. The other API functions
share this process.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import psutil

import groundsight as gs
from benchmarks.city import City, build_city
from benchmarks.common import measure_call, run_command
from benchmarks.growth import create_tiny_encoder_arguments

SIZES = [(1000, 200), (50_000, 1000)]  # (house count, photo count)
MODEL_STEPS = ("similarity", "detector")

type Measurements = Iterator[tuple[str, float, float]]


def measure_commands(city: City, encoder_arguments: list) -> Measurements:
    """Run each command on `city`, and yield its name, seconds and peak GB."""
    directory, workspace = city.directory, city.directory / "map"
    extensions = ["geojson", "parquet", "shp", "csv", "gpkg", "html"]
    command_lines = {
        "plan": ["plan", *city.input_arguments, "--figure", directory / "coverage.png"],
        "objects": ["objects", "--osm", city.osm_path, "-o", workspace],
        "pictures": ["pictures", city.table_path, "-o", workspace],
        "link": ["link", workspace],
        "classify": ["classify", workspace, *encoder_arguments],
        "train": ["train", workspace, *encoder_arguments, "-o", directory / "model"],
        "evaluate": ["evaluate", workspace, *encoder_arguments, "-o", directory / "report"],
        "classify --model": [
            "classify",
            workspace,
            *encoder_arguments,
            "--model",
            directory / "model",
        ],
        **{
            f"export .{extension}": ["export", workspace, directory / f"uses.{extension}"]
            for extension in extensions
        },
        "export --suggestions": ["export", workspace, directory / "tasks.geojson", "--suggestions"],
        "export --votes": ["export", workspace, directory / "votes.csv", "--votes"],
        "review --results": ["review", workspace, "--results"],
        "filter": ["filter", workspace, *(f"--skip={step}" for step in MODEL_STEPS)],
    }
    for name, arguments in command_lines.items():
        yield name, *run_command(*arguments)[1:]


def measure_functions(city: City, encoder: Path) -> Measurements:
    """Call each API function on `city`, and yield its name, seconds and peak GB."""
    objects, pictures = gs.read_objects(city.osm_path), gs.read_pictures(city.table_path)
    no_models = gs.FilterOptions(skip=MODEL_STEPS)
    calls = [
        partial(gs.load_classes, "urban"),
        partial(gs.resolve_area, ",".join(map(str, objects.total_bounds))),
        partial(gs.read_objects, city.osm_path),
        partial(gs.read_roads, city.osm_path),
        partial(gs.read_pictures, city.table_path),
        partial(gs.link, objects, pictures),
        partial(gs.filter_pictures, pictures, objects, options=no_models),
        partial(gs.embed, pictures["path"], encoder=encoder),
        partial(gs.map_uses, objects, pictures, encoder=encoder),
    ]
    for call in calls:
        yield f"gs.{call.func.__name__}", *measure_call(psutil.Process(), call)[1:]


def main() -> None:
    """Print one table for all of `SIZES`."""
    tables = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        encoder_arguments = create_tiny_encoder_arguments(directory)
        run_command("demo", *encoder_arguments, "-o", directory / "first")  # warms the caches
        _, demo_s, demo_gb = run_command("demo", *encoder_arguments, "-o", directory / "demo")
        for house_count, photo_count in SIZES:
            city = build_city(directory / str(house_count), house_count, photo_count)
            rows = [
                *measure_commands(city, encoder_arguments),
                *measure_functions(city, encoder_arguments[1]),
            ]
            table = pd.DataFrame(rows, columns=["", "s", "GB"]).set_index("")
            tables[f"{house_count:,} houses, {photo_count:,} photos"] = table
    print(pd.concat(tables, axis=1).to_string(float_format="{:.2f}".format, col_space=14))
    print(f"demo: {demo_s:.2f} s, {demo_gb:.2f} GB")


if __name__ == "__main__":
    main()
