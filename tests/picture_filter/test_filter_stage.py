"""The filter stage in a workspace, with randomly initialized models."""

import json
import shutil

import pandas as pd
import pytest

import groundsight as gs
from groundsight.schemas import SUBJECT_COLUMNS

ZERO_BOX_THRESHOLDS = {"min_score": 0.0, "min_size": 0.0}


@pytest.fixture(scope="module")
def encoding(tiny_encoder):
    return gs.EncoderOptions(str(tiny_encoder))


@pytest.fixture(scope="module")
def input_directory(town, tmp_path_factory):
    """Return a directory with a workspace `ws` of eight photos, before filtering.

    Two share a position, one is out of range of all buildings, and one file is truncated.
    """
    directory = tmp_path_factory.mktemp("snapshots")
    cameras = pd.DataFrame(town.cameras).query("projection == 'perspective'").head(8)
    table = cameras[["lon", "lat", "heading"]].assign(
        path=[shutil.copy(town.photo_directory / name, directory) for name in cameras["file_name"]],
        picture_id=[
            "a",
            "b",
            "c",
            "d",
            "<i>same_position</i>",
            "same_position",
            "out_of_range",
            "truncated",
        ],
        taken_at=pd.date_range("2024-01-01 10:00", periods=8),
    )
    table = table.set_index("picture_id")
    table.loc["same_position", ["lon", "lat"]] = table.loc[
        "<i>same_position</i>", ["lon", "lat"]
    ].tolist()
    table.loc["out_of_range", "lat"] += 0.02
    table["licence"] = table.index.map({"same_position": "all rights reserved"})
    table.to_csv(directory / "photos.csv")
    with open(table.loc["truncated", "path"], "r+b") as file:  # noqa: PTH123
        file.truncate(9000)
    gs.run_objects(directory / "ws", town.osm_path)
    gs.run_pictures(directory / "ws", directory / "photos.csv")
    return directory


@pytest.fixture
def workspace(input_directory, tmp_path):
    return shutil.copytree(input_directory / "ws", tmp_path / "ws")


@pytest.fixture
def run_filter(workspace, encoding, tiny_detector):
    def run_with_options(sweep=False, **options):
        filter_options = gs.FilterOptions(detector=str(tiny_detector), **options)
        return gs.run_filter(workspace, filter_options, encoding, sweep=sweep)

    return run_with_options


def read_skip_reasons(workspace):
    pictures = pd.read_parquet(workspace / "pictures.parquet").set_index("picture_id")
    return pictures["skip_reason"].dropna().to_dict()


def get_computed_counts(summary):
    return {step["step"]: step["computed"] for step in summary["steps"] if step["computed"]}


def test_filter_shares_embeddings_with_classifier(run_filter, workspace, encoding):
    summary = run_filter(sure=0.5)  # all prompt scores are 0.5, so the detector is skipped
    assert [step["left"] for step in summary["steps"]] == [6, 6, 5, 4, 4]
    assert get_computed_counts(summary) == {"similarity": 4}
    result = gs.run_classify(workspace, encoding=encoding)
    assert (result["encoded"], result["views_counted"]) == (0, 4)
    assert read_skip_reasons(workspace) == {
        "<i>same_position</i>": "position_not_unique",
        "same_position": "position_not_unique",
        "out_of_range": "no_building_in_sight",
        "truncated": "truncated_or_damaged",
    }


def test_filter_uses_detected_box_as_crop(run_filter, workspace, encoding):
    assert get_computed_counts(run_filter(**ZERO_BOX_THRESHOLDS)) == {
        "similarity": 4,
        "detector": 4,
    }
    assert gs.run_classify(workspace, encoding=encoding)["encoded"] == 4
    subjects = pd.read_parquet(workspace / "evidence.parquet")[SUBJECT_COLUMNS]
    assert (subjects["subject_right"] - subjects["subject_left"]).between(0.1, 0.9).all()


def test_filter_reuses_cached_scores_for_new_thresholds(run_filter, workspace):
    skip_reasons = read_skip_reasons(workspace)
    with pytest.raises(gs.InputError, match=r"kept no picture .*4 no_building_detected"):
        run_filter(min_size=1.0)
    assert read_skip_reasons(workspace) == skip_reasons  # a failed run is rolled back
    summary = run_filter(**ZERO_BOX_THRESHOLDS)
    assert (summary["kept"], get_computed_counts(summary)) == (4, {})
    assert "no_building_detected" not in read_skip_reasons(workspace).values()


def test_seeds_accept_directory_or_workspace(
    run_filter, workspace, input_directory, town, encoding, tmp_path
):
    (tmp_path / "seeds").mkdir()
    with pytest.raises(gs.InputError, match="no readable picture"):
        run_filter(seeds=tmp_path / "seeds")
    shutil.copy(pd.read_csv(input_directory / "photos.csv")["path"][1], tmp_path / "seeds")
    assert run_filter(seeds=tmp_path / "seeds", min_similarity=1, sure=0.5)["kept"] == 1
    assert "b" not in read_skip_reasons(workspace)
    gs.run_map(tmp_path / "street", town.osm_path, town.photo_directory, encoding=encoding)
    run_filter(seeds=tmp_path / "street", min_similarity=0, sure=0.5)
    similarity = pd.read_parquet(workspace / "filter.parquet")["similarity"].dropna()
    assert len(similarity) == 4 and similarity.between(0.5, 1, "left").all()


def test_sweep_computes_skipped_detections_once(run_filter, workspace):
    first, second = (run_filter(sweep=True, sure=0.5)["sweep"] for _ in range(2))
    assert (first["computed"], second["computed"]) == (4, 0)
    curves = pd.read_csv(workspace / "sweep.csv")
    assert curves["threshold"].nunique() == 4 and curves["f1"].notna().any()
    assert (workspace / "sweep.png").exists()
    run_filter(sure=0.4)
    assert not (workspace / "sweep.png").exists()


def test_report_respects_licences_and_escapes_picture_ids(run_filter, workspace):
    run_filter(sure=0.5)
    page = (workspace / "funnel.html").read_text("utf-8")
    assert page.count("<figure") == 8
    assert "same_position" not in page and "data:image" not in page
    script = (workspace / "funnel-own-pictures.js").read_text("utf-8")
    assert "&lt;i&gt;same_position" in script and "<i>" not in script
    assert script.count("data:image/jpeg") == 6  # excludes the unlicensed and the truncated file


def test_line_of_sight_is_deferred_until_objects_exist(input_directory, town, tmp_path):
    gs.run_pictures(tmp_path, input_directory / "photos.csv")
    assert gs.run_filter(tmp_path, gs.FilterOptions(skip=("similarity", "detector")))["kept"] == 6
    gs.run_objects(tmp_path, town.osm_path)
    gs.run_link(tmp_path)
    assert read_skip_reasons(tmp_path)["out_of_range"] == "no_building_in_sight"


def test_map_filters_table_only_on_request(workspace, input_directory, town, encoding):
    def run_map(filtered):
        sources, options = input_directory / "photos.csv", gs.FilterOptions(sure=0.5)
        return gs.run_map(
            workspace,
            town.osm_path,
            sources,
            filtered=filtered,
            filtering=options,
            encoding=encoding,
        )

    assert run_map(True)["filter"]["kept"] == 4
    assert run_map(None)["filter"] is None
    assert "same_position" not in read_skip_reasons(workspace)
    assert not list(workspace.glob("funnel*"))


def test_filter_command_prints_summary_and_rejects_missing_seeds(cli, workspace, tiny_encoder):
    arguments = ("filter", workspace, "--encoder", tiny_encoder, "--sure", "0.5")
    assert "62.50%" in cli(*arguments).stdout
    assert json.loads(cli(*arguments, "--json").stdout)["kept"] == 4
    result = cli(*arguments, "--seeds", workspace / "absent", status=2)
    assert "existing directory" in result.stderr


def test_filter_raises_model_error_for_invalid_detector(workspace, encoding, tmp_path):
    with pytest.raises(gs.ModelError, match="--detector"):
        gs.run_filter(workspace, gs.FilterOptions(detector=str(tmp_path)), encoding)
