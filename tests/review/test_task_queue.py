import csv
import sqlite3
from collections import Counter
from contextlib import closing

import geopandas as gpd
import pytest
from support.synthetic_workspace import (
    FORMULA,
    STREET_OBJECTS,
    build_finished_workspace,
    generate_random_objects,
)

from groundsight.commands.export import export_votes, run_export
from groundsight.commands.review import review_results
from groundsight.errors import WorkspaceError
from groundsight.outputs.symbology import DisplayStatus
from groundsight.review import task_queue
from groundsight.workspace.votes import (
    VOTES,
    read_all_items,
    read_closed_items,
    read_confirmed_uses,
)


def answer_all_questions(client, voter, answer="yes"):
    questions = []
    state = client.post_as_voter("next", voter)
    while state["questions"]:
        questions.append(state["questions"][0])
        state = client.post_as_voter("vote", voter, item=questions[-1]["item"], answer=answer)
    return questions


def test_reading_votes_creates_no_database(workspace):
    assert read_confirmed_uses(workspace) == {}
    assert review_results(workspace)["votes"] == 0
    assert not (workspace / VOTES).exists()


@pytest.mark.parametrize(
    ("answers", "use"),
    [
        ([("yes", None)] * 3, "residential"),
        ([("no", "shop")] * 3, "shop"),
        ([("yes", None)] * 2, None),
        ([("no", "shop"), ("no", "shop"), ("no", "office")], None),
        ([("yes", None), ("yes", None), ("unsure", None)], None),
        ([("wrong_building", "shop")] * 3, None),
    ],
)
def test_unanimous_votes_confirm_a_class(workspace, open_review_client, answers, use):
    with open_review_client(workspace) as client:
        for voter, (answer, correction) in zip("abc", answers, strict=False):
            client.cast_vote(voter, "way/2", answer, correction)
        metadata, card = client.get("/api/map").json(), client.get("/api/objects/1").json()
    assert read_confirmed_uses(workspace).get("way/2") == use
    assert (card["status"] == DisplayStatus.CONFIRMED) == bool(use)
    assert metadata["classes"][card["use"]]["name"] == (use or "residential")  # else the label


def test_queue_skips_voted_and_closed_items(workspace, open_review_client):
    with open_review_client(workspace) as client:
        questions = answer_all_questions(client, "Ada")
        assert len({question["item"] for question in questions}) == len(questions) == 6
    with open_review_client(workspace) as client:
        assert answer_all_questions(client, " ADA ") == []
        assert (
            answer_all_questions(client, "Bo", "unsure") == questions
        )  # questions do not reveal Ada's votes
        assert len(answer_all_questions(client, "Cy")) == 6
        assert answer_all_questions(client, "Di") == []


def test_repeated_vote_is_idempotent_and_changed_vote_is_rejected(workspace, open_review_client):
    with open_review_client(workspace) as client:
        item = client.cast_vote("Ada", "way/1", "yes")
        client.post_as_voter("vote", "ada", item=item, answer="yes")
        client.post_as_voter("vote", "ada", 409, item=item, answer="unsure")
        client.post_as_voter("choose", "ada", 409, object_id="way/1")
    assert [len(item.votes) for item in read_all_items(workspace)] == [1]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"answer": "no"}, 409),
        ({"answer": "no", "use": "hotel"}, 409),
        ({"answer": "no", "use": "forest"}, 409),
        ({"answer": "yes", "item": "nothing"}, 409),
        ({"answer": "perhaps"}, 422),
        ({"answer": "yes", "voter": "  "}, 422),
    ],
)
def test_invalid_vote_is_rejected(workspace, open_review_client, body, status):
    with open_review_client(workspace) as client:
        item = client.post_as_voter("choose", "Ada", object_id="way/1")["item"]
        client.post_as_voter(
            "vote", **{"voter": "Ada", "item": item, "expected_status": status, **body}
        )
    assert read_all_items(workspace) == []


def test_undo_removes_only_the_voters_vote(workspace, open_review_client):
    with open_review_client(workspace, votes=1) as client:
        item = client.cast_vote("Ada", "way/3", "no", "office")
        client.post_as_voter("undo", "Bo", item=item)
        assert read_confirmed_uses(workspace) == {"way/3": "office"}
        assert client.get("/api/objects/2").json()["status"] == DisplayStatus.CONFIRMED
        client.post_as_voter("undo", "Ada", item=item)
        assert read_confirmed_uses(workspace) == {}
        assert client.get("/api/objects/2").json()["status"] == DisplayStatus.MAPPED
        assert item in [question["item"] for question in answer_all_questions(client, "Ada")]


def test_reservation_expires_and_late_vote_is_not_counted(
    workspace, open_review_client, monkeypatch
):
    with open_review_client(workspace, votes=1, items=1) as client:
        (question,) = client.post_as_voter("next", "Ada")["questions"]
        assert client.post_as_voter("next", "Bo")["waiting"]
        monkeypatch.setattr(task_queue, "RESERVATION_TIMEOUT_S", 0)
        client.post_as_voter("next", "Ada")
        assert answer_all_questions(client, "Bo") == [question]
        client.post_as_voter("vote", "Ada", item=question["item"], answer="unsure")
    (item,) = read_closed_items(workspace)
    assert (len(item.votes), item.confirmed_use) == (2, question["label"])


def test_lowering_required_votes_closes_existing_items(workspace, open_review_client):
    with open_review_client(workspace) as client:
        client.cast_vote("Ada", "way/1", "yes")
    assert read_confirmed_uses(workspace) == {}
    for votes in (1, 3):
        with open_review_client(workspace, votes=votes):
            assert read_confirmed_uses(workspace) == {"way/1": "hotel"}


def test_votes_survive_a_change_of_class_set(workspace, open_review_client):
    with open_review_client(workspace, votes=1) as client:
        client.cast_vote("Ada", "way/1", "yes")
        client.cast_vote("Ada", "way/6", "no", "residential")
    build_finished_workspace(
        workspace,
        STREET_OBJECTS.replace({"shop": "commercial", "hotel": "other"}),
        classes="function3",
    )
    assert read_confirmed_uses(workspace) == {"way/6": "residential"}
    with open_review_client(workspace, votes=1) as client:
        assert len(answer_all_questions(client, "Ada")) == 5
    assert read_confirmed_uses(workspace)["way/1"] == "other"
    build_finished_workspace(workspace)
    assert read_confirmed_uses(workspace)["way/1"] == "hotel"


def test_vote_is_ignored_if_object_id_is_reused_elsewhere(workspace, open_review_client):
    with open_review_client(workspace, votes=1) as client:
        client.cast_vote("Ada", "way/1", "yes")
        client.cast_vote("Ada", "way/5", "yes")
    # This grid has longer rows, so way/5 is at other coordinates.
    build_finished_workspace(workspace, generate_random_objects(30))
    assert read_confirmed_uses(workspace) == {"way/1": "hotel"}


def test_balanced_sample_has_equal_class_counts(tmp_path, open_review_client):
    objects = generate_random_objects(600)
    objects["label"] = ["shop"] * 400 + ["hotel"] * 30 + ["office"] * 20 + [None] * 150
    with open_review_client(
        build_finished_workspace(tmp_path / "city", objects, photos=False), items=45
    ) as client:
        labels = Counter(question["label"] for question in answer_all_questions(client, "Ada"))
    assert labels == {"shop": 15, "hotel": 15, "office": 15}


def test_informative_sample_prefers_disputed_and_uncertain_objects(workspace, open_review_client):
    with open_review_client(workspace, sample="informative", items=3) as client:
        answer_all_questions(client, "Ada")
    assert [item.object_id for item in read_all_items(workspace)] == ["way/2", "way/4", "way/6"]


def test_results_and_exports_include_votes(workspace, open_review_client, tmp_path):
    with open_review_client(workspace, votes=2) as client:
        for voter in ("Ada", FORMULA):
            client.cast_vote(voter, "way/1", "yes")
            client.cast_vote(voter, "way/2", "no", "shop")
            client.cast_vote(voter, "way/3", "unsure")
            client.cast_vote(voter, "way/6", "yes" if voter == "Ada" else "no_building")
        client.cast_vote("Ada", "way/4", "yes")
        results = client.get("/api/results").json()
        assert review_results(workspace) == results
        export_votes(workspace, tmp_path / "votes.csv")
        run_export(workspace, tmp_path / "map.geojson")
    count_keys = ["votes", "voters", "closed", "settled", "full_agreement", "split"]
    assert [results[name] for name in count_keys] == [9, 2, 4, 2, 3, 1]
    assert results["osm_confirmed_by_class"] == {
        "hotel": {"right": 1, "of": 1},
        "residential": {"right": 0, "of": 1},
    }
    assert results["model_against_osm"] == {"right": 1, "of": 3}
    assert results["model_against_votes"] == {"right": 2, "of": 2}
    rows = list(csv.DictReader((tmp_path / "votes.csv").read_text("utf-8-sig").splitlines()))
    assert Counter(row["voter"] for row in rows) == {"ada": 5, "'" + FORMULA: 4}
    confirmed = gpd.read_file(tmp_path / "map.geojson")["confirmed_use"]
    assert confirmed.dropna().tolist() == ["hotel", "shop"]


def test_newer_or_corrupt_vote_database_is_reported_and_unchanged(workspace):
    with closing(sqlite3.connect(workspace / VOTES)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(WorkspaceError, match="newer"):
        read_confirmed_uses(workspace)
    (workspace / VOTES).write_text("not a database" * 100)
    with pytest.raises(WorkspaceError, match="damaged"):
        read_confirmed_uses(workspace)
    assert (workspace / VOTES).read_text().startswith("not a database")
