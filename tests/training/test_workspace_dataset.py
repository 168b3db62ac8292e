"""Training on a workspace: a street of 40 buildings, each with one solid-colour picture."""

import json
import subprocess
import sys

import geopandas as gpd
import pytest
from support.scene_factories import make_objects, make_pictures

import groundsight as gs
from groundsight.workspace.votes import ReviewItem, Vote, VoteStore

SMALL_CNN_OPTIONS = gs.TrainOptions(("test_resnet",), 6, 0.05, input_px=32, pretrained=False)


@pytest.fixture
def map_street(tmp_path, colour_rows, encoding):
    """Return a function that maps the street. By default, all but four buildings are labelled."""
    true_labels = colour_rows["label"].set_axis([f"b{index:02}" for index in range(40)])
    (tmp_path / "colours.toml").write_text('classes = ["red", "green", "blue"]')
    cameras = make_pictures([(500 * index, 0) for index in range(40)], path=colour_rows["path"])
    cameras.assign(hfov=60).to_csv(tmp_path / "photos.csv", index=False)

    def run_map(labels=None, model=None, name="workspace"):
        labels = true_labels.mask(true_labels.index.str.endswith("5")) if labels is None else labels
        shapes = {
            id_: (500 * index - 20, 10, 500 * index + 20, 20)
            for index, id_ in enumerate(true_labels.index)
        }
        make_objects(shapes, label=labels.to_numpy()).to_file(tmp_path / f"{name}.gpkg")
        summary = gs.run_map(
            tmp_path / name,
            tmp_path / f"{name}.gpkg",
            tmp_path / "photos.csv",
            None if model else tmp_path / "colours.toml",
            options=gs.ClassifyOptions(model=model),
            encoding=encoding,
        )
        return summary, gpd.read_file(summary["files"]["map"], layer="uses").set_index("object_id")

    run_map.true_labels = true_labels
    return run_map


def test_map_head_corrects_wrong_label(map_street, tmp_path, encoding):
    labels = map_street.true_labels.mask(map_street.true_labels.index == "b00", "blue")
    summary, uses = map_street(labels)
    assert (summary["method"], summary["confidence"]) == ("head", "score")
    assert summary["cross_validation"]["head_accuracy"] == 39 / 40
    assert (uses["use"] == map_street.true_labels).all()

    gs.run_train(tmp_path / "workspace", tmp_path / "model", encoding=encoding)
    _, reloaded_uses = map_street(labels, tmp_path / "model")
    assert reloaded_uses["confidence"].to_numpy() == pytest.approx(uses["confidence"].to_numpy())


def test_map_falls_back_to_zero_shot_for_uninformative_labels(map_street, tmp_path, encoding):
    labels = map_street.true_labels.mask(
        map_street.true_labels.notna(), ["green", "green", "blue", "red"] * 10
    )
    summary, _ = map_street(labels)
    assert summary["method"] == "zero-shot"
    assert summary["cross_validation"]["labels"] == 40

    trained = gs.run_train(tmp_path / "workspace", tmp_path / "model", encoding=encoding)
    cross_validation = trained["cross_validation"]
    assert cross_validation["head_accuracy"] == cross_validation["zero_shot_accuracy"]
    assert map_street(labels, tmp_path / "model")[0]["method"] == "zero-shot"


@pytest.mark.parametrize(
    ("method", "options"), [("head", None), ("vis-cnn-max", SMALL_CNN_OPTIONS)]
)
def test_map_uses_model_trained_on_table(
    method, options, map_street, write_table, encoding, tmp_path
):
    gs.run_train(write_table(), tmp_path / "model", method, options=options, encoding=encoding)
    summary, uses = map_street(
        map_street.true_labels.where(map_street.true_labels.index == "b00"), tmp_path / "model"
    )
    assert (summary["method"], summary["confidence"]) == (method, "score")
    assert (uses["use"] == map_street.true_labels).mean() >= 0.9


def test_votes_are_used_for_training_and_validation(map_street, encoding, tmp_path):
    _, uses = map_street(map_street.true_labels.mask(map_street.true_labels.index == "b00", "blue"))
    workspace_directory, report_directory = tmp_path / "workspace", tmp_path / "report"
    with pytest.raises(gs.InputError, match="no item with all its votes"):
        gs.run_evaluate(workspace_directory, report_directory, validated=True, encoding=encoding)
    store = VoteStore(workspace_directory)
    for id_, answer, use in [("b00", "no", "red"), ("b01", "yes", "red"), ("b02", "unsure", None)]:
        label, centroid = uses.loc[id_, "osm_label"], uses.loc[id_, "geometry"].centroid
        item = ReviewItem(id_, id_, centroid.x, centroid.y, label, label, None, "random", 1)
        store.add_vote(item, Vote("voter", answer, use, "p0", True, "2020-01-01"))
    store.close()
    trained = gs.run_train(workspace_directory, tmp_path / "model", encoding=encoding)
    assert trained["labels"] == map_street.true_labels.value_counts().to_dict()
    gs.run_evaluate(
        workspace_directory,
        report_directory,
        ["head", "cnn-avg"],
        validated=True,
        options=SMALL_CNN_OPTIONS,
        encoding=encoding,
    )
    head = json.loads((report_directory / "metrics.json").read_text())["head"]
    assert (head["reviewed"]["count"], head["reviewed"]["overall_accuracy"]) == (3, 2 / 3)
    assert (head["validated"]["count"], head["validated"]["overall_accuracy"]) == (2, 1)


def test_scorers_module_avoids_slow_imports():
    code = "import sys, groundsight.classification.scorers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "timm", "scipy.optimize"} & set(loaded)
