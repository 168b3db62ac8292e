"""`export_crops` writes only what an exported page would show."""

import pandas as pd
import pytest
from PIL import Image
from support.synthetic_workspace import STREET_OBJECTS, build_finished_workspace, is_crop_of_photo
from typer.testing import CliRunner

import groundsight as gs
from groundsight.cli import app
from groundsight.commands.export_crops import _build_file_names


@pytest.fixture
def workspace(tmp_path):
    """Pictures 0 and 3 are open, 1 and 2 are the user's own, and 4 and 5 are closed."""
    return build_finished_workspace(tmp_path / "street")


def read_index(directory):
    index = pd.read_csv(directory / "index.csv")
    assert set(index["file"]) == {path.name for path in directory.glob("*.jpg")}
    return index


def test_only_open_pictures_are_written_by_default(workspace, tmp_path):
    summary = gs.export_crops(workspace, tmp_path / "crops", size_px=100)
    assert (summary["crops"], summary["withheld_own"], summary["withheld_for_licence"]) == (2, 2, 2)
    index = read_index(tmp_path / "crops")
    assert list(index["object_id"]) == ["way/1", "way/4"]
    assert list(index["licence"]) == ["CC-BY-SA-4.0"] * 2
    assert index["author"].str.startswith("Ada").all()
    path = tmp_path / "crops" / index["file"][1]
    assert is_crop_of_photo(path.read_bytes(), 3)
    with Image.open(path) as crop:
        assert crop.size == (100, 100)


def test_own_pictures_need_the_option_and_must_be_outdoors(workspace, tmp_path):
    evidence = pd.read_parquet(workspace / "evidence.parquet")
    rejected_indoor_view = evidence[1:2].assign(object_id="way/7", inside=True, counts=False)
    pd.concat([evidence, rejected_indoor_view]).to_parquet(workspace / "evidence.parquet")
    summary = gs.export_crops(workspace, tmp_path / "crops", include_own_pictures=True)
    assert summary["withheld_indoor"] == 1
    assert list(read_index(tmp_path / "crops")["picture_id"]) == ["p0", "p2", "p3"]
    gs.export_crops(workspace, tmp_path / "crops")
    assert list(read_index(tmp_path / "crops")["picture_id"]) == ["p0", "p3"]


def test_edited_and_foreign_files_are_kept(workspace, tmp_path):
    directory = tmp_path / "crops"
    gs.export_crops(workspace, directory)
    edited = directory / read_index(directory)["file"][0]
    for path in (edited, directory / "holiday.jpg"):
        path.write_text("the user's file")
    with pytest.raises(gs.InputError, match="has changed"):
        gs.export_crops(workspace, directory)
    gs.export_crops(workspace, directory, overwrite=True)
    assert is_crop_of_photo(edited.read_bytes(), 0)
    assert (directory / "holiday.jpg").exists()
    with pytest.raises(gs.InputError, match="is a file"):
        gs.export_crops(workspace, edited)


def test_cli_counts_what_it_omits(workspace, tmp_path):
    arguments = ["export", str(workspace), str(tmp_path / "crops"), "--crops"]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "Wrote 2 crops" in output
    assert "2  your own pictures; add --include-own-pictures" in output
    with pytest.raises(gs.InputError, match="cannot be combined"):
        CliRunner().invoke(app, [*arguments, "--votes"], catch_exceptions=False)


def test_missing_pictures_are_counted(tmp_path):
    workspace = build_finished_workspace(tmp_path / "street", STREET_OBJECTS[:1], photos=False)
    summary = gs.export_crops(workspace, tmp_path / "crops")
    assert (summary["crops"], summary["unavailable"]) == (0, 1)
    assert read_index(tmp_path / "crops").empty


def test_file_names_are_safe_and_distinct_on_any_file_system():
    ids = ["way/1", "way_1", "WAY/1", "../../x", "CON", "東", "西", "a" * 300, "a" * 301, "-1"]
    names = _build_file_names(pd.DataFrame({"object_id": ids, "rank": 0}))
    assert names.str.fullmatch(r"\w[\w-]{0,80}\.jpg").all()
    assert names.str.lower().is_unique


def test_released_workspace_cannot_tell_indoor_pictures(released_project, tmp_path, caplog):
    summary = gs.export_crops(
        released_project.workspace_directory, tmp_path / "crops", include_own_pictures=True
    )
    assert summary["crops"] == 0 < summary["withheld_indoor"]
    assert "groundsight classify" in caplog.text
