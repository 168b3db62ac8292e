import json
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from support.review_server import start_review_server
from support.synthetic_workspace import (
    STREET_OBJECTS,
    build_finished_workspace,
    generate_random_objects,
)

from groundsight.outputs.symbology import DisplayStatus
from groundsight.workspace.votes import read_all_items


def test_concurrent_votes_are_stored_once_and_survive_a_kill(tmp_path):
    workspace = build_finished_workspace(
        tmp_path / "city", generate_random_objects(100), photos=False
    )
    with (
        start_review_server(workspace) as (_, url),
        httpx2.Client(base_url=url, timeout=60) as client,
    ):

        def vote_on_all_items(voter):
            votes, state = [], client.post("api/next", json={"voter": voter}).json()
            while state["questions"]:
                votes.append((voter, state["questions"][0]["item"]))
                body = {"voter": voter, "item": votes[-1][1], "answer": "yes"}
                state = client.post("api/vote", json=body).json()
            return votes

        with ThreadPoolExecutor(20) as pool:
            sent = [
                vote for votes in pool.map(vote_on_all_items, map(str, range(20))) for vote in votes
            ]
    stored = [
        (vote.voter, item.item_id) for item in read_all_items(workspace) for vote in item.votes
    ]
    assert sorted(stored) == sorted(sent)
    assert list(Counter(item for _, item in stored).values()) == [3] * 100


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_server_reloads_map_after_a_stage_reruns(workspace, cli):
    with (
        start_review_server(workspace, "--votes", 1, "--json") as (process, url),
        httpx2.Client(base_url=url, timeout=60) as client,
    ):
        assert url.startswith("http://127.0.0.1:")
        item = client.post("api/choose", json={"voter": "Ada", "object_id": "way/1"}).json()["item"]
        client.post("api/vote", json={"voter": "Ada", "item": item, "answer": "yes"})
        port_conflict = cli("review", workspace, "--port", client.base_url.port, status=2)
        assert "--port" in port_conflict.stderr

        build_finished_workspace(workspace, STREET_OBJECTS.assign(name="Renamed"))
        for _ in range(600):
            if (card := client.get("api/objects/0").json())["name"] == "Renamed":
                break
            time.sleep(0.1)
        assert (card["name"], card["status"]) == ("Renamed", DisplayStatus.CONFIRMED)

        process.send_signal(signal.SIGINT)
        summary, stderr = process.communicate()
    assert (process.returncode, json.loads(summary)["settled"]) == (0, 1)
    assert "Traceback" not in stderr
    assert "hotel: 1 of 1 (100%)" in cli("review", workspace, "--results").stdout
