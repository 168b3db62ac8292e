"""Accuracy of the filter's content steps at separating pictures with and without a building.

python -m benchmarks.filter_content [--tune]

A model labelled filter_labels.csv from contact sheets, except for the rows from building-or-not,
which has its own labels. Prompts and thresholds were set on the `tune` half only. Scores are stored
in the cache directory, so only the first run takes minutes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import DATA_DIRECTORY
from groundsight.io.cache import get_cache_directory
from groundsight.io.fingerprints import compute_file_fingerprint
from groundsight.models.owlvit import LOGIT_SHIFT
from groundsight.models.vector_store import open_vector_store
from groundsight.options import EncoderOptions
from groundsight.picture_filter.content_scores import ContentScorer
from groundsight.picture_filter.options import FilterOptions, Preset, Step
from groundsight.picture_filter.runner import run_filter_steps
from groundsight.picture_filter.source_client import SourceClient
from groundsight.schemas import PICTURE_COLUMNS, conform_to_schema

SEEDS_PER_CITY = 30


def read_labelled_pictures() -> pd.DataFrame:
    """Return filter_labels.csv as a picture table. `building` is "yes" or "no"."""
    labels = pd.read_csv(Path(__file__).with_name("filter_labels.csv"))
    files = [str(DATA_DIRECTORY / path) for path in labels["path"]]
    labels = labels.assign(picture_id=labels["path"], path=files, building=labels["shows_building"])
    return conform_to_schema(
        labels.assign(file_stamp=list(map(compute_file_fingerprint, files))), PICTURE_COLUMNS
    )


def open_score_cache():
    """Open the persistent store of this benchmark's embeddings and detections."""
    return open_vector_store(get_cache_directory() / "benchmark-filter.sqlite")


def ensure_seed_directory() -> Path:
    """Return a cached directory of street views of buildings, disjoint from the labelled set."""
    directory, labelled_paths = (
        get_cache_directory() / "benchmark-seeds",
        set(read_labelled_pictures()["path"]),
    )
    if not directory.exists():
        directory.mkdir()
        for city in ("london", "shenzhen"):
            scenes = pd.read_csv(DATA_DIRECTORY / "scenes" / city / "pictures.csv")
            building_scenes = scenes.query("label not in ['outdoors', 'sports', 'transportation']")
            files = pd.Series(
                [DATA_DIRECTORY / "scenes" / city / path for path in building_scenes["path"]]
            )
            for file in files[~files.map(str).isin(labelled_paths)].sample(
                SEEDS_PER_CITY, random_state=0
            ):
                (directory / f"{city}-{file.name}").write_bytes(file.read_bytes())
    return directory


def find_best_threshold(values: pd.Series, is_building: pd.Series) -> float:
    """Return the midpoint between adjacent `values` that minimizes the sum of both error rates."""
    unique_values = np.unique(values)
    thresholds = (unique_values[1:] + unique_values[:-1]) / 2
    errors = [
        (values[is_building] < threshold).mean() + (values[~is_building] >= threshold).mean()
        for threshold in thresholds
    ]
    return float(thresholds[np.argmin(errors)])


def print_calibration(
    pictures: pd.DataFrame, scorer: ContentScorer, options: FilterOptions
) -> None:
    """Print the similarity ranges and, without seeds, the best detector threshold and shift."""
    is_building = pictures["building"] == "yes"
    similarity = scorer.compute_similarity(pictures)
    print(
        f"  similarity: buildings from {similarity[is_building].min():.3f}, "
        f"others up to {similarity[~is_building].max():.3f}"
    )
    if options.seeds is None:
        large_boxes = scorer.detect_buildings(pictures).query(f"size >= {options.thresholds.size}")
        score = large_boxes["score"].groupby(level=0).max().reindex(pictures.index, fill_value=0)
        threshold = find_best_threshold(score, is_building)
        shift = LOGIT_SHIFT + np.log(0.3 / 0.7) - np.log(threshold / (1 - threshold))
        print(
            f"  detector: best threshold {threshold:.2f}, mapped to 0.3 by a shift of {shift:.2f}"
        )


def main() -> None:
    """Print the fraction of pictures that each filter configuration keeps."""
    split = "tune" if "--tune" in sys.argv else "test"
    pictures = read_labelled_pictures().query("half == @split").reset_index(drop=True)
    seeds, skipped_steps = str(ensure_seed_directory()), (Step.POSITION, Step.HEADING, Step.SIGHT)
    settings = {
        "default, prompts": FilterOptions(skip=skipped_steps),
        "default, seeds": FilterOptions(seeds=seeds, skip=skipped_steps),
        "paper, seeds": FilterOptions(Preset.PAPER, seeds, skip=skipped_steps),
        "paper, seeds, step 1 alone": FilterOptions(
            Preset.PAPER, seeds, skip=(*skipped_steps, Step.DETECTOR)
        ),
    }
    print(f"Pictures kept in the {split} half, by building label and kind")
    with open_score_cache() as store:
        for name, options in settings.items():
            scorer = ContentScorer(options, EncoderOptions(), store, SourceClient(None))
            result = run_filter_steps(pictures, None, options, scorer)
            is_kept = pd.Series(pictures.index.isin(result.kept_rows))
            counts = is_kept.groupby([pictures["building"], pictures["kind"]]).agg(["sum", "size"])
            kept_fraction = is_kept.groupby(pictures["building"]).mean()
            detector_count = result.attributes["detector_score"].count()
            print(
                f"{name}: keeps {kept_fraction['yes']:.1%} of buildings, "
                f"drops {1 - kept_fraction['no']:.1%} of others; "
                f"the detector ran on {detector_count} of {len(is_kept)}"
            )
            groups = (
                f"{' '.join(key)} {count}/{total}" for key, count, total in counts.itertuples()
            )
            print(" ", ", ".join(groups))
            if split == "tune":
                print_calibration(pictures, scorer, options)


if __name__ == "__main__":
    main()
