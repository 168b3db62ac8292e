"""Load time of map.html and of the review app, and the app's latency with concurrent voters.

The workspaces are synthetic. Chromium renders without a GPU, on the same cores as the server.
"""

import http.client
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
from PIL import Image

import groundsight as gs
from benchmarks.common import time_call
from groundsight.outputs.thumbnails import encode_thumbnail, open_thumbnail_store
from groundsight.workspace.layout import EVIDENCE
from groundsight.workspace.votes import read_all_items
from tests.support.review_server import launch_chromium, start_review_server
from tests.support.synthetic_workspace import build_finished_workspace, generate_random_objects

PAGE_OBJECT_COUNT, APP_OBJECT_COUNT = 20_000, 500_000
VOTER_COUNT, VOTE_COUNT = 20, 5000


def fill_thumbnails(root: Path) -> None:
    """Store the same thumbnail, of a realistic byte size, for every view."""
    noise = np.random.default_rng(0).integers(0, 255, (28, 28, 3), np.uint8)
    webp = encode_thumbnail(np.asarray(Image.fromarray(noise).resize((224, 224))))
    with open_thumbnail_store(root) as store:
        store.put(dict.fromkeys(pd.read_parquet(root / EVIDENCE, columns=["key"])["key"], webp))


def time_page_loads(browser, url: str) -> str:
    """Describe the median seconds until the map is rendered, and until a search opens a card."""
    render_times, search_times = [], []
    for _ in range(3):
        with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
            page = context.new_page()
            page.set_default_timeout(120_000)
            start = time.perf_counter()
            page.add_init_script('sessionStorage.setItem("tab", "map")')
            page.goto(url, wait_until="commit")
            page.wait_for_selector("body[data-ready]")
            render_times.append(time.perf_counter() - start)
            page.fill("#search", "way/12345")
            page.keyboard.press("Enter")
            page.wait_for_selector("#card .verdict")
            search_times.append(time.perf_counter() - start - render_times[-1])
    render_s, search_s = statistics.median(render_times), statistics.median(search_times)
    return f"rendered after {render_s:.1f} s; a search opens its card in {search_s:.1f} s"


def cast_votes(url: str, voter: str) -> list[tuple[str, str, float]]:
    """Send votes back to back, and return (voter, item id, latency in seconds) for each."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:

        def post_json(path: str, **body: str) -> dict:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", path, json.dumps({"voter": voter, **body}).encode(), headers)
            return json.load(connection.getresponse())

        state, votes = post_json("/api/next"), []
        for _ in range(VOTE_COUNT // VOTER_COUNT):
            item = state["questions"][0]["item"]
            state, seconds = time_call(post_json, "/api/vote", item=item, answer="yes")
            votes.append((voter, item, seconds))
    return votes


def measure_page(directory: Path) -> None:
    """Print the size, export time and load time of map.html."""
    objects = generate_random_objects(PAGE_OBJECT_COUNT).assign(
        confidence=lambda rows: rows["confidence"].clip(0.5)
    )
    workspace = build_finished_workspace(directory / "town", objects, views_each=3, photos=False)
    fill_thumbnails(workspace)
    page = directory / "map.html"
    first_s, cached_s = (time_call(gs.run_export, workspace, page)[1] for _ in range(2))
    print(f"map.html, {PAGE_OBJECT_COUNT:,} mapped objects with 3 crops each:")
    print(
        f"  {page.stat().st_size / 1e6:.0f} MB, written in {first_s:.1f} s, then {cached_s:.1f} s"
    )
    with launch_chromium() as browser:
        print(f"  {time_page_loads(browser, page.as_uri())}")


def measure_app(directory: Path) -> None:
    """Print the review app's startup time, load time, lost votes and vote latency."""
    workspace = build_finished_workspace(
        directory / "city", generate_random_objects(APP_OBJECT_COUNT), photos=False
    )
    start = time.perf_counter()
    with start_review_server(workspace, "--items", VOTE_COUNT) as (_, url):
        print(
            f"review, {APP_OBJECT_COUNT:,} objects:\n"
            f"  listens after {time.perf_counter() - start:.1f} s"
        )
        with launch_chromium() as browser:
            print(f"  {time_page_loads(browser, url)}")
        with ThreadPoolExecutor(VOTER_COUNT) as pool:
            runs = pool.map(cast_votes, [url] * VOTER_COUNT, map(str, range(VOTER_COUNT)))
            sent = [vote for run in runs for vote in run]
    stored = [
        (vote.voter, item.item_id) for item in read_all_items(workspace) for vote in item.votes
    ]
    lost, duplicate_count = (
        {vote[:2] for vote in sent} - set(stored),
        len(stored) - len(set(stored)),
    )
    median_ms, p95_ms = np.percentile([seconds * 1000 for *_, seconds in sent], [50, 95])
    print(f"  {len(sent):,} votes by {VOTER_COUNT} voters")
    print(f"  after killing the server: {len(lost)} lost, {duplicate_count} duplicated")
    print(f"  latency: median {median_ms:.0f} ms, 95th percentile {p95_ms:.0f} ms")


def main() -> None:
    """Measure the page, then the app."""
    with tempfile.TemporaryDirectory() as directory:
        measure_page(Path(directory))
        measure_app(Path(directory))


if __name__ == "__main__":
    main()
