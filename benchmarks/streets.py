"""`groundsight map` on the four street sets: time, memory and plausibility checks."""

import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.common import DATA_DIRECTORY, run_command
from groundsight.outputs.geopackage import read_geopackage

STREETS = DATA_DIRECTORY / "streets"
STREET_SETS = ["la-rochelle", "meulan-360", "berlin", "arcachon"]
EXPECTED_USES = {"home": ["residential"], "business": ["shop", "food", "office", "industrial"]}


def count_facade_hits(views: pd.DataFrame) -> tuple[int, int, int]:
    """Count Berlin's photos with annotated buildings.

    Return how many have such a building in their best view, how many in any view, and the total.
    """
    marked = pd.read_csv(STREETS / "berlin" / "facade_points.csv").groupby("photo")["object_id"]
    ranked = (
        views.sort_values("score", ascending=False).groupby("picture_id")["object_id"].agg(list)
    )
    hits = [
        [object_id in set(ids) for object_id in ranked.get(photo, [None])] for photo, ids in marked
    ]
    return sum(hit[0] for hit in hits), sum(map(any, hits)), len(hits)


def print_plausibility_checks(directory: Path) -> None:
    """Compare the maps in `directory` with the reference labels and facade annotations."""
    maps = pd.concat(
        read_geopackage(directory / name / "map.gpkg").assign(set=name) for name in STREET_SETS
    )
    labelled = pd.read_csv(STREETS / "seen.csv").merge(maps, on=["set", "object_id"])
    for label, group in labelled.groupby("label"):
        if label == "hidden":
            print(f"hidden: {(group['status'] == 'unseen').sum()} of {len(group)} unseen")
        else:
            correct = group[group["use"].isin(EXPECTED_USES[label])]
            mapped_count = (correct["status"] == "mapped").sum()
            print(f"{label}: {len(correct)} of {len(group)} correct, {mapped_count} mapped")
    is_green_building = maps["use"].isin(["forest", "park"]) & (maps["kind"] == "building")
    print(f"buildings classified as forest or park: {is_green_building.sum()}")
    best_count, any_count, photo_count = count_facade_hits(
        pd.read_parquet(directory / "berlin" / "views.parquet")
    )
    print(
        f"Berlin: an annotated building is in the best view of {best_count} "
        f"of {photo_count} photos, and in any view of {any_count}"
    )


def main() -> None:
    """Map each set twice, then check the maps."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        run_command("demo", "-o", directory / "demo")  # prepares the model and compiles the kernel
        for name in STREET_SETS:
            inputs = [
                "--osm",
                STREETS / name / "map.osm.pbf",
                "--pictures",
                STREETS / name / "photos.csv",
            ]
            summary, first_s, peak_gb = run_command("map", *inputs, "-o", directory / name)
            rerun_summary, rerun_s, _ = run_command("map", *inputs, "-o", directory / name)
            print(
                f"{name}: {summary['pictures']} pictures, {summary['encoded']} crops, "
                f"{summary['mapped']} mapped, {summary['uncertain']} uncertain; {first_s:.1f} s, "
                f"{peak_gb:.2f} GB; rerun {rerun_s:.1f} s, {rerun_summary['encoded']} crops"
            )
        print_plausibility_checks(directory)


if __name__ == "__main__":
    main()
