"""Throughput of the filter's two presets on a collection with the paper's proportions.

3% of the pictures show a building, 3% show none but pass the similarity step, and the rest are
Flickr photos that fail it. Half have a unique position, and a fifth have a heading. Files repeat
under distinct ids, so each row is decoded and encoded. Loading the models and encoding the seeds
are not timed. Pictures are selected by their prompt score, which `filter_content` caches.
"""

import shutil
import tempfile
import time
from functools import cache

import numpy as np
import pandas as pd

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY, time_call
from benchmarks.filter_content import (
    ensure_seed_directory,
    open_score_cache,
    read_labelled_pictures,
)
from groundsight.models.vector_store import open_vector_store
from groundsight.picture_filter.content_scores import ContentScorer
from groundsight.picture_filter.options import FilterOptions, Preset
from groundsight.picture_filter.runner import run_filter_steps
from groundsight.picture_filter.source_client import SourceClient
from groundsight.schemas import PICTURE_COLUMNS, conform_to_schema

BERLIN = DATA_DIRECTORY / "streets" / "berlin"
API_CALL_S = 1.0  # Flickr allows 3,600 calls an hour


@cache
def score_pictures() -> pd.DataFrame:
    """Return the labelled pictures. `passes` is whether each passes the default similarity step."""
    pool, options = read_labelled_pictures(), FilterOptions()
    with open_score_cache() as store:
        scores = ContentScorer(
            options, gs.EncoderOptions(), store, SourceClient(None)
        ).compute_similarity(pool)
    return pool.assign(passes=scores >= options.thresholds.similarity)


def build_collection(picture_count: int, negative_query: str = "not passes") -> pd.DataFrame:
    """Return pictures whose content is independent of their metadata.

    The proportions are exact where `picture_count` allows. `negative_query` selects the snapshots
    that make up the last 94%.
    """
    random, pool = np.random.default_rng(0), score_pictures()
    pools = [
        pool.query("building == 'yes'"),
        pool.query("building == 'no' and passes"),
        pool.query(f"building == 'no' and kind == 'snapshot' and {negative_query}"),
    ]
    indices = np.arange(picture_count)
    pool_indices = np.digitize(indices * 100 // picture_count, [3, 6])
    files = [
        pools[index]["path"].iloc[random.integers(len(pools[index]))] for index in pool_indices
    ]
    coordinates = pd.read_csv(BERLIN / "photos.csv")[["lon", "lat"]].sample(
        picture_count, replace=True, random_state=0
    )
    is_unique = indices % 2 == 0
    coordinates += random.normal(0, 1e-4, (picture_count, 2)) * is_unique[:, None]
    coordinates.iloc[~is_unique] = coordinates.iloc[1].to_numpy()
    heading = np.where(indices % 5 == 0, random.uniform(0, 360, picture_count), np.nan)
    rows = coordinates.assign(picture_id=indices, path=files, heading=heading, file_stamp="")
    return conform_to_schema(rows, PICTURE_COLUMNS)


class CountingSourceClient(SourceClient):
    """A fake Flickr client that serves the headings and files of `pictures` and counts requests."""

    def __init__(self, pictures: pd.DataFrame) -> None:
        self._pictures, self.call_count, self.downloaded_rows = pictures, 0, set()

    def fetch_headings(self, pictures):
        self.call_count += len(pictures)
        return self._pictures.loc[pictures.index, "heading"]

    def fetch_files(self, pictures):
        self.downloaded_rows |= set(pictures.index)
        return self._pictures.loc[pictures.index, "path"].to_dict()


def measure_filter(name, options, pictures, objects, is_online=False) -> tuple[float, float]:
    """Run the filter, and return seconds per picture without and with `API_CALL_S` per API call.

    With `is_online`, headings and files must be requested from the fake client.
    """
    picture_count = len(pictures)
    client = CountingSourceClient(pictures)
    listed = pictures.assign(heading=np.nan, path=None, source="flickr") if is_online else pictures
    with open_vector_store(None) as store:
        scorer = ContentScorer(options, gs.EncoderOptions(), store, SourceClient(None))
        scorer.compute_similarity(pictures[:1].assign(picture_id="warm"))
        scorer.detect_buildings(pictures[:1].assign(picture_id="warm"))
        scorer.source_client = client
        cpu_s = time.process_time()
        result, seconds = time_call(run_filter_steps, listed, objects, options, scorer)
        cpu_s = time.process_time() - cpu_s
    print(
        f"{name}: all {picture_count},",
        ", ".join(f"{step.step} {step.remaining_count}" for step in result.step_results),
    )
    print(
        f"  {picture_count / seconds:.1f} pictures/s, "
        f"{1000 * cpu_s / picture_count:.1f} CPU ms each; "
        f"{len(client.downloaded_rows)} files and {client.call_count} calls needed"
    )
    return seconds / picture_count, (seconds + API_CALL_S * client.call_count) / picture_count


def main() -> None:
    """Print the throughput of each configuration, and its speedup over the paper's preset."""
    objects, seeds = gs.read_objects(BERLIN / "map.osm.pbf"), str(ensure_seed_directory())
    gs.link(objects, build_collection(10).assign(hfov=60.0))  # loads the compiled kernel
    # Slower configurations get fewer pictures. The paper's step order is the same for any source.
    paper_pictures = build_collection(100)
    with tempfile.TemporaryDirectory() as directory:
        for path in paper_pictures["path"][
            :6
        ]:  # as seeds, so that 6% pass the paper's threshold too
            shutil.copy(path, directory)
        paper = FilterOptions(Preset.PAPER, directory)
        paper_s, paper_online_s = measure_filter(
            "paper", paper, paper_pictures, objects, is_online=True
        )
    for name, options, pictures in [
        ("default", FilterOptions(), build_collection(1000)),
        ("default, with seeds", FilterOptions(seeds=seeds), build_collection(1000)),
        (
            "default, negatives not selected by score",
            FilterOptions(),
            build_collection(1000, "True"),
        ),
    ]:
        default_s, _ = measure_filter(name, options, pictures, objects)
        print(f"  {paper_s / default_s:.1f} times as fast as the paper's")
    name = "default, one API call per heading"
    _, default_s = measure_filter(
        name, FilterOptions(), build_collection(200), objects, is_online=True
    )
    print(
        f"  with {API_CALL_S:g} s per call, "
        f"{paper_online_s / default_s:.1f} times as fast as the paper's"
    )


if __name__ == "__main__":
    main()
