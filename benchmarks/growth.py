"""How `map` scales with its input, and how much an existing workspace speeds up a rerun.

python -m benchmarks.growth [real | tiny | reuse]...

The tiny encoder takes negligible time, which exposes the cost of the rest of the pipeline. Its
embeddings have the same size as the real encoder's.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.city import build_city
from benchmarks.common import run_command, run_python
from tests.support.tiny_siglip import save_tiny_siglip

EMBEDDING_SIZE = 768
SIZES = {"real": (500, 8), "tiny": (50_000, 300)}  # (house count, photo count) at 1x
REUSE_CITY_SIZE = (3800, 3800)  # yields about 10,000 cached views


def measure_scaling(directory: Path, name: str, encoder_arguments: list) -> None:
    """Time `map` at `SIZES[name]` and at ten times that size."""
    durations_s = []
    for factor in (1, 10):
        house_count, photo_count = (factor * size for size in SIZES[name])
        city = build_city(directory / f"{name}-{factor}", house_count, photo_count)
        command = ["map", *city.input_arguments, *encoder_arguments, "-o", city.directory / "map"]
        if factor == 1:  # prepares the model, encodes the prompts and compiles the kernel
            run_command(*command[:-1], city.directory / "first")
        summary, seconds, peak_gb = run_command(*command)
        durations_s.append(seconds)
        print(
            f"{name} encoder, {summary['objects']:,} objects, {photo_count:,} pictures: "
            f"{summary['encoded']:,} crops, {seconds:.1f} s, {peak_gb:.2f} GB; "
            f"rerun {run_command(*command)[1]:.1f} s"
        )
    print(f"  10x the input takes {durations_s[1] / durations_s[0]:.1f}x the time")
    if name == "real":
        classify_command = ["classify", command[-1], "--classes", "landuse16"]
        _, seconds, _ = run_command(*classify_command, GROUNDSIGHT_CACHE=str(directory / "empty"))
        print(f"  a change of classes with an empty prompt cache: {seconds:.1f} s")


def measure_reuse(directory: Path, encoder_arguments: list) -> None:
    """Time `--help`, a no-op rerun, a rerun with 100 more photos and a change of classes."""
    help_s = statistics.median(run_python("-m", "groundsight", "--help")[1] for _ in range(5))
    print(f"--help: {help_s:.2f} s")
    city = build_city(directory / "town", *REUSE_CITY_SIZE)
    workspace = city.directory / "map"
    command = ["map", *city.input_arguments, *encoder_arguments, "-o", workspace]
    print(f"a workspace with {run_command(*command)[0]['encoded']:,} cached views:")
    print(f"  a no-op rerun: {run_command(*command)[1]:.1f} s")

    new_picture_ids = city.add_photos(100)
    summary, seconds, _ = run_command(*command)
    new_view_count, selected_count = (
        pd.read_parquet(workspace / table)["picture_id"].isin(new_picture_ids).sum()
        for table in ("views.parquet", "evidence.parquet")
    )
    print(
        f"  100 more photos: {new_view_count} new views, {selected_count} selected; "
        f"{summary['encoded']} crops encoded, {seconds:.1f} s"
    )
    summary, seconds, _ = run_command(
        "classify", workspace, *encoder_arguments, "--classes", "function3"
    )
    print(f"  a change of classes: {summary['encoded']} crops encoded, {seconds:.1f} s")


def create_tiny_encoder_arguments(directory: Path) -> list:
    """Save the tiny encoder in `directory`, and return the CLI arguments that select it."""
    (directory / "encoder").mkdir()
    return ["--encoder", save_tiny_siglip(directory / "encoder", width=EMBEDDING_SIZE)]


def main() -> None:
    """Run the cases named on the command line, or all of them."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        tiny_arguments = create_tiny_encoder_arguments(directory)
        for case in sys.argv[1:] or ["real", "tiny", "reuse"]:
            if case == "reuse":
                measure_reuse(directory, tiny_arguments)
            else:
                measure_scaling(directory, case, tiny_arguments if case == "tiny" else [])


if __name__ == "__main__":
    main()
