import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from PIL import Image

import groundsight as gs

BBOX = (1.999, 47.999, 2.001, 48.001)


@pytest.fixture
def footprints():
    boxes = [shapely.box(x, 48, x + 2e-4, 48.0001) for x in (2, 2.1)]
    columns = {"use": ["shop", "kiosk"], "mixed": [1, "a"]}
    return gpd.GeoDataFrame(columns, index=[70, 50], geometry=boxes, crs=4326).to_crs(2154)


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (64, 48)).save("a.jpg")
    return pd.DataFrame({"file": ["a.jpg"], "lon": [2.0001], "lat": [47.9998], "heading": [0]})


@pytest.mark.parametrize(
    "within",
    [BBOX, np.array(BBOX), gpd.GeoSeries([shapely.box(*BBOX)], crs=4326).to_crs(3857).to_frame()],
    ids=["tuple", "array", "frame"],
)
def test_read_objects_accepts_frame_class_list_and_extent(footprints, within):
    objects = gs.read_objects(footprints, ["shop", "kiosk"], within=within)
    assert objects[["object_id", "label", "mixed"]].to_numpy().tolist() == [[70, "shop", "1"]]


def test_objects_table_is_read_back_unchanged(footprints):
    objects = gs.read_objects(footprints, ["shop", "kiosk"])
    objects.loc[0, ["label_source", "blocks_view", "height_m"]] = ["point", False, 20]
    objects.loc[1, ["levels", "levels_source", "height_m"]] = [2, "tag", 6]
    assert_geodataframe_equal(gs.read_objects(objects, ["shop", "kiosk"]), objects)


def test_read_pictures_accepts_frames(pictures, tmp_path):
    points = gpd.points_from_xy(pictures["lon"], pictures["lat"], crs=4326).to_crs(2154)
    with_points = gpd.GeoDataFrame(pictures.drop(columns=["lon", "lat"]), geometry=points)
    for frame in (pictures, with_points, gs.read_pictures(pictures)):
        row = gs.read_pictures(frame).iloc[0]
        assert (row["path"], row["heading"]) == (str(tmp_path / "a.jpg"), 0)
        assert row["picture_id"] == "a.jpg"
        assert row["lat"] == pytest.approx(47.9998)


def test_map_uses_keeps_id_type_and_own_columns(footprints):
    footprints = footprints.assign(object_id=[9, 4], levels=["2,5", "?"]).astype(
        {"use": "category"}
    )
    uses = gs.map_uses(footprints)
    assert uses["object_id"].tolist() == [9, 4]
    assert (uses["use_input"].dtype, uses["mixed"].tolist()) == ("category", [1, "a"])
    assert uses.loc[0, ["levels", "levels_source"]].tolist() == [2.5, "column"]


def test_workspace_stores_frames_and_stays_current(footprints, pictures, tmp_path):
    workspace = tmp_path / "map"
    assert gs.run_objects(workspace, footprints, ["shop", "kiosk"], area=BBOX)["objects"] == 1
    assert gs.run_pictures(workspace, pictures)["usable"] == 1
    modified_ns = (workspace / "objects.parquet").stat().st_mtime_ns
    summary = gs.run_to_link(workspace, footprints, [pictures], ["shop", "kiosk"], area=BBOX)
    assert summary["pictures_linked"] == 1
    assert (workspace / "objects.parquet").stat().st_mtime_ns == modified_ns


@pytest.mark.parametrize(
    ("parameter", "call"),
    [
        ("path", lambda _, __: gs.read_objects(pd.DataFrame())),
        ("within", lambda _, frame: gs.read_objects(frame, within="Paris")),
        ("within", lambda _, frame: gs.read_objects(frame, within=(1, 2, None, 4))),
        ("within", lambda _, frame: gs.read_objects(frame, within=(1, 2, 3))),
        ("classes", lambda _, frame: gs.read_objects(frame, 3)),
        ("classes", lambda _, frame: gs.read_objects(frame, [])),
        ("sources", lambda _, __: gs.read_pictures(3)),
        ("sources", lambda _, __: gs.read_pictures(pd.DataFrame({"lon": [1]}))),
        ("objects", lambda path, _: gs.run_map(path, 3)),
        ("pictures", lambda path, frame: gs.run_map(path, frame, {})),
        ("objects", lambda path, _: gs.map_uses(path)),
        ("pictures", lambda path, frame: gs.map_uses(frame, path)),
        ("area", lambda path, _: gs.run_objects(path, area=3)),
    ],
)
def test_invalid_argument_raises_error_that_names_it(footprints, tmp_path, parameter, call):
    with pytest.raises(gs.InputError, match=f"`{parameter}`"):
        call(tmp_path / "map", footprints)
    assert not (tmp_path / "map").exists()
