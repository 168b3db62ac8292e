import geopandas as gpd
import numpy as np
import pytest
import shapely

from groundsight.errors import InputError
from groundsight.objects import read_objects
from groundsight.objects.levels import parse_levels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("3", 3), ("3.0", 3), ("2,5", 2.5), ("3;4", 4), (" 2 floors", 2)],
        *[(text, np.nan) for text in ("12 m", "0", "-1", "9999", "many", "inf", "")],
    ],
)
def test_parse_levels(text, expected):
    np.testing.assert_equal(parse_levels(text), expected)


def test_levels_come_from_tag_then_height_except_for_halls(osm_builder):
    cases = [
        ({"building": "yes", "building:levels": "5", "height": "9"}, 5, "tag"),
        ({"building": "apartments", "building:levels": "?", "height": "13 m"}, 4, "height"),
        ({"building": "shed", "height": "2"}, 1, "height"),
        ({"building": "warehouse", "height": "12"}, 0, ""),
        ({"building": "church", "height": "30"}, 0, ""),
        ({"building": "yes", "height": "-3"}, 0, ""),
        ({"leisure": "park", "building:levels": "2"}, 0, ""),
    ]
    for index, (tags, *_) in enumerate(cases):
        osm_builder.add_square(3 * index, 0, tags)
    osm_builder.add_square(0, 10, {"building": "yes", "height": "10"}, size=8)
    objects = read_objects(osm_builder.save())
    assert objects["levels"].fillna(0).tolist() == [*(case[1] for case in cases), 0]
    assert objects["levels_source"].fillna("").tolist() == [*(case[2] for case in cases), ""]


def write_footprints(path, **columns):
    boxes = [shapely.box(x, 48, x + 2e-4, 48.0001) for x in (2, 2.01)]
    gpd.GeoDataFrame(columns, geometry=boxes, crs=4326).to_parquet(path)
    return path


def test_levels_and_height_columns_are_selected_by_name(tmp_path):
    path = write_footprints(tmp_path / "a.parquet", N=["2,5", "?"], Z=["30", "14 m"], floors=[9, 9])
    objects = read_objects(path, levels_column="n", height_column="z")
    assert objects["levels"].tolist() == [2.5, 4]
    assert objects["levels_source"].tolist() == ["column", "height"]
    assert objects["height_m"].tolist() == [30, 14]
    with pytest.raises(InputError, match=r"no column 'storeys'.*N, Z"):
        read_objects(path, levels_column="storeys")


def test_levels_column_is_detected(tmp_path):
    objects = read_objects(write_footprints(tmp_path / "a.parquet", Geschosse=[3, None]))
    assert objects["levels"].fillna(0).tolist() == [3, 0]
    assert objects["height_m"].isna().all()


@pytest.mark.parametrize("option", ["levels_column", "height_column"])
def test_named_column_without_numbers_is_refused(tmp_path, option):
    path = write_footprints(tmp_path / "a.parquet", owner=["city", None])
    with pytest.raises(InputError, match=r"'owner' .* has no positive number \(it has 'city'\)"):
        read_objects(path, **{option: "owner"})
