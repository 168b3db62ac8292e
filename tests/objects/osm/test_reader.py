import bz2
import gzip

import osmium
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal

from groundsight.errors import InputError
from groundsight.objects import read_objects, read_roads
from groundsight.objects.osm import opl_parser, osmium_passes
from groundsight.schemas import OBJECT_COLUMNS

HOUSE = {"building": "house"}


def compute_areas(objects):
    return dict(zip(objects.object_id, shapely.area(objects.geometry.array) * 1e8, strict=True))


def add_block(osm_builder):
    osm_builder.add_square(20, 0, {**HOUSE, "FIXME": "a", "fixme": "b"})
    halves = [
        osm_builder.add_way([(0, 0), (9, 0), (9, 9)]),
        osm_builder.add_way([(0, 0), (0, 9), (9, 9)]),
    ]
    osm_builder.add_relation(
        [osm_builder.add_square(2, 2, size=5), *halves, osm_builder.add_square(4, 4, size=1)], HOUSE
    )


def test_read_objects_returns_schema_and_nested_rings(osm_builder):
    add_block(osm_builder)
    path = osm_builder.save()
    objects = read_objects(path)
    assert objects.dtypes.astype(str).to_dict() == {**OBJECT_COLUMNS, "geometry": "geometry"}
    assert objects.crs == "EPSG:4326"
    assert compute_areas(objects) == pytest.approx({"way/1": 4, "relation/1": 81 - 25 + 1})
    assert objects.attrs == {
        "skipped": {},
        "from_osm": True,
        "crs": "EPSG:4326",
        "id_column": "osm_id",
        "classes": "urban",
        "source": str(path),
    }


def test_read_objects_ignores_compression_order_duplicates_and_index_type(
    osm_builder, tmp_path, monkeypatch
):
    add_block(osm_builder)
    expected = read_objects(osm_builder.save())
    osm_builder.ways += osm_builder.ways
    path = osm_builder.save(reverse=True)
    (tmp_path / "a.OSM.GZ").write_bytes(gzip.compress(path.read_bytes()))
    (tmp_path / "a.osm.bz2").write_bytes(bz2.compress(path.read_bytes()))
    for name in (path.name, "a.OSM.GZ", "a.osm.bz2"):
        assert_geodataframe_equal(read_objects(tmp_path / name), expected)
    monkeypatch.setattr(osmium_passes, "_INDEX_ON_DISK_BYTES", 0)
    monkeypatch.setattr(opl_parser, "_BATCH_BYTES", 200)
    assert_geodataframe_equal(read_objects(path), expected)


@pytest.mark.parametrize("deleted", [False, True])
def test_read_objects_handles_josm_negative_ids_and_deletions(osm_builder, deleted):
    osm_builder.id_sign = -1
    add_block(osm_builder)
    if deleted:
        osm_builder.add_square(30, 0, HOUSE, attributes='action="delete"')
        osm_builder.add_node(21, 1, {"shop": "bakery"}, attributes='action="delete"')
    objects = read_objects(osm_builder.save("JOSM"))
    assert compute_areas(objects) == pytest.approx({"way/-1": 4, "relation/-1": 57})
    assert objects.other_labels.isna().all()


def test_invalid_outlines_are_repaired_or_counted(osm_builder):
    osm_builder.add_way([(0, 0), (2, 2), (2, 0), (0, 2), (0, 0)], HOUSE)
    osm_builder.add_way([(5, 0), (7, 0), None, (5, 2), (5, 0)], HOUSE)
    osm_builder.add_way([(5, 0), (7, 0), (7, 2), (5, 2)], HOUSE)
    osm_builder.add_way([(5, 0), (7, 0), (9, 0), (5, 0)], HOUSE)
    osm_builder.add_relation([osm_builder.add_square(10, 0), 777], HOUSE)
    osm_builder.add_relation([osm_builder.add_way([(0, 5), (3, 5), (3, 8)])], HOUSE)
    objects = read_objects(osm_builder.save())
    assert compute_areas(objects) == pytest.approx({"way/1": 2})
    assert objects.attrs["skipped"] == {
        "outline encloses nothing": 1,
        "outline is not all in the file": 2,
        "outline is not closed": 2,
    }


def test_building_is_split_at_antimeridian(osm_builder):
    east, west = 1_779_999, -1_819_999
    osm_builder.add_way([(east, 0), (west, 0), (west, 2), (east, 2), (east, 0)], HOUSE)
    osm_builder.add_node(west - 0.5, 1, {"shop": "bakery"})
    objects = read_objects(osm_builder.save())
    assert compute_areas(objects) == pytest.approx({"way/1": 4}, rel=1e-3)
    assert objects.other_labels[0] == "shop"


def test_kind_is_inferred_from_tags(osm_builder):
    osm_builder.add_square(0, 0, {"building": "yes", "amenity": "parking"})
    osm_builder.add_square(3, 0, {"building": "no", "amenity": "parking"})
    osm_builder.add_square(6, 0, {"leisure": "park"})
    for tags in ({"building": "no"}, {"building:part": "yes"}, {"landuse": "residential"}):
        osm_builder.add_square(9, 0, tags)
    path = osm_builder.save()
    assert read_objects(path).kind.tolist() == ["building", "site", "site"]
    assert read_objects(path, "function3").kind.tolist() == ["building"]


@pytest.mark.parametrize(
    ("tags", "height_m", "blocks_view", "underground"),
    [
        ({"height": "12,5 m", "building:levels": "2"}, 12.5, True, False),
        ({"height": "10'6\""}, 3.2004, True, False),
        ({"height": "tall", "building:levels": "4"}, 12, True, False),
        ({"height": "1.25E+01"}, 12.5, True, False),
        ({"height": "0"}, None, True, False),
        ({"building": "roof"}, None, False, False),
        ({"min_height": "5", "height": "9"}, 9, False, False),
        ({"location": "underground"}, None, False, True),
        ({"layer": "-1"}, None, False, True),
        ({"layer": "-1", "building:levels": "1"}, 3, True, False),
        ({"building": "house", "amenity": "parking", "parking": "underground"}, None, True, False),
        ({"building": "no", "amenity": "parking", "parking": "underground"}, None, False, True),
        ({"building": "no", "leisure": "park", "layer": "-1"}, None, False, False),
    ],
)
def test_height_and_visibility_are_derived_from_tags(
    osm_builder, tags, height_m, blocks_view, underground
):
    osm_builder.add_square(0, 0, {"building": "yes", **tags})
    row = read_objects(osm_builder.save()).iloc[0]
    assert row.height_m == pytest.approx(height_m or float("nan"), nan_ok=True)
    assert (row.blocks_view, row.underground) == (blocks_view, underground)


def test_within_returns_unclipped_objects_with_all_points(osm_builder):
    add_block(osm_builder)
    osm_builder.add_node(8, 8, {"shop": "bakery"})
    path = osm_builder.save()
    objects = read_objects(path, within=shapely.box(1.9, 47.9, 2.0001, 48.0001))
    assert objects[["object_id", "other_labels"]].to_numpy().tolist() == [["relation/1", "shop"]]
    with pytest.raises(InputError, match="swapped"):
        read_objects(path, within=shapely.box(47.9, 1.9, 48.1, 2.1))


def test_roads_are_split_at_missing_nodes(osm_builder):
    osm_builder.add_square(0, 0, HOUSE)
    assert read_roads(osm_builder.save()).columns.tolist() == ["highway", "name", "geometry"]
    osm_builder.add_way(
        [(0, 5), (1, 5), None, (3, 5), (4, 5), None, (6, 5)], {"highway": "service"}
    )
    roads = read_roads(osm_builder.save())
    assert roads.highway.tolist() == ["service", "service"]
    assert shapely.length(roads.geometry.array) == pytest.approx([1e-4, 1e-4])
    assert len(read_roads(osm_builder.save(), within=shapely.box(2.0003, 48, 3, 49))) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.osm.pbf", b"", "as an OSM file"),
        ("a.osm.pbf", b"<html>Not found</html>", "as an OSM file"),
        ("a.osm", b'<osm version="0.6"><node', "as an OSM file"),
        ("a.osm.gz", b"\x1f\x8b\x08broken", "as an OSM file"),
        ("a.osm", b'<osm version="0.6"/>', "no buildings or sites"),
        ("a.zip", b"PK", "Cannot read"),
        ("a.gpkg", b"text", "Cannot read"),
        ("a.parquet", b"text", "Cannot read"),
        ("a.geojson", b'{"type": "FeatureCollection", "features": []}', "no buildings or sites"),
        ("a.docx", b"", "unsupported map file format"),
    ],
)
def test_invalid_file_raises_single_line_error(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        read_objects(tmp_path / name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "name",
    [
        *("Helsinki.osm.pbf", "monaco.osm.pbf", "rutland-latest.osm.pbf"),
        *("chicago_loop.osm.pbf", "krems.osm.gz"),
    ],
)
def test_buildings_match_osmium_areas(shared_data, name):
    path = shared_data / "osm" / name
    factory, expected = osmium.geom.WKBFactory(), {}
    processor = osmium.FileProcessor(path).with_areas()
    for area in processor.with_filter(osmium.filter.KeyFilter("building")):
        if area.is_area() and area.num_rings()[0] and area.tags["building"] != "no":
            object_id = f"{'way' if area.from_way() else 'relation'}/{area.orig_id()}"
            expected[object_id] = shapely.from_wkb(factory.create_multipolygon(area))
    buildings = read_objects(path).query("kind == 'building'").set_index("object_id").geometry
    assert sorted(buildings.index) == sorted(expected)
    assert shapely.equals(buildings[list(expected)].array, list(expected.values())).all()


def test_geofabrik_shapefiles_match_source_extract(shared_data):
    archive = shared_data / "osm" / "rutland-latest-free.shp.zip"
    objects = read_objects(archive)
    assert (objects.kind == "building").sum() == 4557  # excludes one record with building=no
    assert objects.object_id.is_unique
    merged = objects.merge(
        read_objects(archive.with_name("rutland-latest.osm.pbf")), on="object_id"
    )
    assert len(merged) > 0.98 * len(objects)
    assert (merged.label_x.fillna("") == merged.label_y.fillna("")).mean() > 0.99
    assert len(read_roads(archive)) == 6665
    oakham = shapely.box(-0.74, 52.66, -0.72, 52.68)
    subset = read_objects(archive, within=oakham)
    assert_geodataframe_equal(subset, objects[objects.intersects(oakham)].reset_index(drop=True))
