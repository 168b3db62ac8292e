import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from groundsight.errors import InputError
from groundsight.objects.area import resolve_area
from groundsight.objects.extent import AREA_MARGIN_M, buffer_area, compute_area_km2

BOX = shapely.box(-1.18, 44.65, -1.15, 44.67)
FIJI = shapely.box(179.9, -17, 180, -16.8) | shapely.box(-180, -17, -179.9, -16.8)
GEOD = pyproj.Geod(ellps="WGS84")


def assert_same_area(area, expected):
    assert area.is_valid
    assert area.symmetric_difference(expected).area < 1e-4 * expected.area


@pytest.mark.parametrize(
    "text",
    [
        "-1.18,44.65,-1.15,44.67",
        " -1.18, 44.65, -1.15, 44.67\n",
        "[-1.18 44.65 -1.15 44.67]",
        "(-1.18;44.65;-1.15;44.67)",
        "-1,18; 44,65; -1,15; 44,67",
        "-1,18, 44,65, -1,15, 44,67",
        "\N{MINUS SIGN}1.18,+44.65,\N{MINUS SIGN}1.15,4.467e1",
        "-1.15,44.67,-1.18,44.65",
    ],
)
def test_resolve_area_parses_bbox_formats(text):
    assert resolve_area(text).equals(BOX)


@pytest.mark.parametrize(
    "text",
    [
        "179.9,-17,-179.9,-16.8",
        "179.9,-17,180.1,-16.8",
        "-180.1,-17,-179.9,-16.8",
        "-17,179.9,-16.8,-179.9",
    ],
)
def test_resolve_area_splits_bbox_at_antimeridian(text):
    assert_same_area(resolve_area(text), FIJI)


def test_resolve_area_sorts_reversed_corners_at_prime_meridian():
    assert resolve_area("0.1,51,-0.1,52").equals(shapely.box(-0.1, 51, 0.1, 52))


def test_resolve_area_corrects_swapped_axes_with_warning(caplog):
    assert resolve_area("35.6,139.7,35.7,139.8").equals(shapely.box(139.7, 35.6, 139.8, 35.7))
    assert "latitude before longitude" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-1.18,44.65", "2 numbers"),
        ("-1.18,44.65,-1.15", "3 numbers"),
        ("-1.18,44.65,-1.18,44.67", "zero width or height"),
        ("370000,6400000,371000,6401000", "out of range"),
        ("100,95,101,96", "out of range"),
        ("1,1,1e999,2", "out of range"),
        ("-1.18,44.65,-1.15,44.67x", "not a bounding box"),
        ("", "not a valid name"),
        ("x" * 300, "not a valid name"),
        ("nowhere/town.geojson", "does not exist"),
    ],
)
def test_resolve_area_rejects_invalid_text_without_request(text, message, overpass):
    with pytest.raises(InputError, match=message):
        resolve_area(text)
    assert not overpass.requests


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.geojson", 4326), ("a.gpkg", 2154), ("é.SHP", 3857), ("a.parquet", 2154), ("a.kml", 4326)],
)
def test_resolve_area_merges_polygons_of_file(tmp_path, name, crs):
    halves = [shapely.box(-1.18, 44.65, -1.16, 44.67), shapely.box(-1.17, 44.65, -1.15, 44.67)]
    table = gpd.GeoDataFrame(geometry=shapely.force_3d(halves), crs=4326).to_crs(crs)
    if name.endswith("parquet"):
        table.to_parquet(tmp_path / name)
    else:
        table.to_file(tmp_path / name.lower(), driver="KML" if name.endswith("kml") else None)
    (tmp_path / name.lower()).rename(tmp_path / name)
    assert_same_area(resolve_area(str(tmp_path / name)), BOX)


@pytest.mark.parametrize(
    ("geometry", "expected"),
    [
        (shapely.LineString(BOX.exterior), BOX),
        (shapely.GeometryCollection([BOX, shapely.Point(0, 0)]), BOX),
        (shapely.box(179.9, -17, -179.9, -16.8), FIJI),
        (shapely.box(179.9, -17, 180.1, -16.8), FIJI),
        (
            shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]),
            shapely.Polygon([(0, 0), (1, 1), (0, 2)]) | shapely.Polygon([(2, 0), (1, 1), (2, 2)]),
        ),
    ],
)
def test_resolve_area_normalizes_geometries(tmp_path, geometry, expected):
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(geometry))
    assert_same_area(resolve_area(tmp_path / "a.geojson"), expected)
    assert_same_area(resolve_area(geometry), expected)


def test_resolve_area_reads_poly_file_with_hole(tmp_path):
    lines = ["town", "1", " 0 0", " 3.0E+00\t0", " 3 3", " 0 3", "END"]
    lines += ["!2", "1 1", "2 1", "2 2", "1 2", "1 1", "END", "END", ""]
    (tmp_path / "a.poly").write_bytes("\r\n".join(lines).encode())
    assert_same_area(
        resolve_area(tmp_path / "a.poly"), shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.geojson", shapely.to_geojson(shapely.Point(1, 2)), "no polygon"),
        ("a.geojson", shapely.to_geojson(shapely.LineString([(0, 0), (1, 1)])), "no polygon"),
        ("a.geojson", '{"type": "FeatureCollection", "features": []}', "no polygon"),
        ("a.geojson", shapely.to_geojson(shapely.box(4e5, 6e6, 5e5, 7e6)), "save it with its CRS"),
        ("a.geojson", "{", "Cannot read"),
        ("a.poly", "town\n1\n0 0\n1 x\nEND\nEND", "invalid coordinates"),
        ("a.poly", "town\n1\n0 0\n1 0\nnan 1\nEND\nEND", "invalid coordinates"),
        ("a.poly", "", "no polygon"),
        ("a.osm", "<osm/>", "no polygon"),
    ],
)
def test_resolve_area_rejects_invalid_files(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        resolve_area(tmp_path / name)


def test_resolve_area_rejects_several_polygon_layers(tmp_path):
    for layer in ("town", "county"):
        gpd.GeoDataFrame(geometry=[BOX], crs=4326).to_file(tmp_path / "a.gpkg", layer=layer)
    with pytest.raises(InputError, match="town, county"):
        resolve_area(tmp_path / "a.gpkg")


@given(
    west=st.floats(-180, 180) | st.floats(179.9, 180),
    south=st.floats(-80, 80),
    size=st.floats(0.001, 0.2),
)
def test_any_bbox_has_correct_area_and_buffer_margin(west, south, size):
    lon = np.array([west, west + size, west + size, west])
    lat = np.array([south, south, south + size, south + size])
    area = resolve_area(f"{west},{south},{(west + size + 180) % 360 - 180},{south + size}")
    assert compute_area_km2(area) == pytest.approx(
        GEOD.polygon_area_perimeter(lon, lat)[0] / 1e6, 0.02
    )
    buffered = buffer_area(area)
    assert buffered.is_valid
    assert shapely.box(-180, -90, 180, 90).covers(buffered)
    for bearing in range(0, 360, 30):
        near = GEOD.fwd(lon, lat, np.full(4, bearing), np.full(4, AREA_MARGIN_M))[:2]
        far = GEOD.fwd(lon, lat, np.full(4, bearing), np.full(4, 1.3 * AREA_MARGIN_M))[:2]
        assert shapely.intersects_xy(buffered, *near).all()
        assert not shapely.intersects_xy(buffered, *far).all()
