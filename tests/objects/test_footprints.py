import zipfile
from collections import Counter

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from hypothesis import example, given
from hypothesis import strategies as st

from groundsight.errors import InputError
from groundsight.objects import polygons, read_objects, read_roads, vector_layers

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")


def make_footprints(count=3, lon=2.0, lat=48.0, **columns):
    lons = [lon + index * 0.01 for index in range(count)]
    boxes = [shapely.box(x, lat, x + 2e-4, lat + 1e-4) for x in lons]
    return gpd.GeoDataFrame(columns, geometry=boxes, crs=4326)


def write_table(table, path, **options):
    if path.suffix == ".parquet":
        table.to_parquet(path, **options)
    else:
        table.to_file(path, **options)
    return path


def assert_same_geometries(objects, table):
    assert shapely.hausdorff_distance(objects.geometry.array, table.geometry.array).max() < 1e-7


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp", ".shp.zip", ".parquet"])
def test_read_objects_reads_projected_3d_formats(tmp_path, suffix):
    table = make_footprints(
        ID=[7.0, None, 9.0],
        Name=["Café Noir", " ", None],
        LABEL=[None, "Post Office", "PARK"],
        Levels=[2, None, None],
    )
    projected = table.set_geometry(table.force_3d(30)).to_crs(2154)
    path = write_table(projected, tmp_path / f"bâti{suffix}")
    objects = read_objects(path)
    assert objects.object_id[[0, 2]].tolist() == ["7", "9"]
    assert objects.object_id[1].startswith("row/")
    assert objects["name"].isna().tolist() == [False, True, True]
    assert objects.label.tolist() == ["food", "post_office", "park"]
    assert objects.label_source.tolist() == ["name", "column", "column"]
    assert objects.kind.tolist() == ["building", "building", "site"]
    assert objects.height_m[0] == 6
    assert not objects.has_z.any()
    assert not objects.attrs["from_osm"]
    assert_same_geometries(objects, table)
    subset = read_objects(path, within=shapely.box(2.005, 47, 2.015, 49))
    assert subset.object_id.tolist() == [objects.object_id[1]]
    assert read_roads(path).empty
    with pytest.raises(InputError, match="swapped"):
        read_objects(path, within=shapely.box(47, 1, 49, 3))


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
def test_read_objects_reads_parquet_in_batches(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(vector_layers, "_BATCH_ROWS", 2)
    table = make_footprints(5).rename_geometry("geom")
    objects = read_objects(write_table(table, tmp_path / "a.parquet", geometry_encoding=encoding))
    assert objects.object_id.tolist() == list("01234")
    assert_same_geometries(objects, table)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".parquet"])
def test_batch_size_does_not_change_objects(tmp_path, monkeypatch, suffix):
    """Ids and labels are null in the first batch, and one id is duplicated across batches."""
    table = make_footprints(
        6,
        lon=139.7,
        id=[None, None, "a", "a#2", "b", "a"],
        gid=list("uvwxyz"),
        use=[None, None, None, "igloo", "SHOP", None],
    )
    table = table.set_geometry(table.geometry.transform(lambda xy: xy[:, ::-1]))
    path = write_table(table, tmp_path / f"a{suffix}", index=False)
    areas = [None, shapely.box(139.715, 47, 140, 49)]
    unbatched = [read_objects(path, within=within) for within in areas]
    assert unbatched[0].object_id[2:].tolist() == ["a", "a#2", "b", "a#3"]
    monkeypatch.setattr(vector_layers, "_BATCH_ROWS", 2)
    for within, expected in zip(areas, unbatched, strict=True):
        assert_geodataframe_equal(read_objects(path, within=within), expected)


SQUARE = "POLYGON ((2 48, 2.0001 48, 2.0001 48.0001, 2 48))"


@pytest.mark.parametrize(
    "content",
    [
        f'id,Label,height,WKT\n007,Post Office,7.5,"{SQUARE}"\n'.encode(),
        f"Bâti\r\n\r\nID;LABEL;Hauteur;geometry\r\n007;POST_OFFICE ;7,5;{SQUARE}\r\n;;;".encode(
            "cp1252"
        ),
        f"the_geom\tid\tuse\theight\nSRID=4326;{SQUARE.lower()}\t007\tpost office\t7.5".encode(
            "utf-16"
        ),
        [
            ["Survey", "", "", ""],
            ["Id", "Class", "Height", "Geometry"],
            ["007", "post_office", 7.5, SQUARE],
        ],
    ],
    ids=["qgis", "french excel", "postgis", "workbook"],
)
def test_read_objects_reads_wkt_table(tmp_path, content):
    if isinstance(content, bytes):
        (path := tmp_path / "a.csv").write_bytes(content)
    else:
        pd.DataFrame(content).to_excel(path := tmp_path / "a.xlsx", index=False, header=False)
    (row,) = read_objects(path).itertuples()
    assert (row.object_id, row.label, row.height_m) == ("007", "post_office", 7.5)
    assert row.geometry.wkt == SQUARE
    assert read_roads(path).empty


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,lon,lat\n1,2,48", "no header row with 'wkt'"),
        (f"id;wkt\n1;{SQUARE}\n2;{SQUARE[:-9]}", "row 3: cannot read 'POLYGON"),
        ("wkt;id\nPOLYGON ((600000 6800000, 600009 6800000, 600000 6800009));1", "--crs"),
        ("wkt;id\nPOINT (2 48);1", "not a polygon: 1"),
    ],
)
def test_read_objects_rejects_table_without_footprints(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_objects(tmp_path / "a.csv")


def test_exact_case_column_takes_precedence(tmp_path):
    table = make_footprints(2, FIXME=["a", "b"], fixme=["c", "d"], NAME=["x", "y"], name=["v", "w"])
    for suffix in (".geojson", ".parquet"):
        assert read_objects(write_table(table, tmp_path / f"a{suffix}"))["name"].tolist() == [
            "v",
            "w",
        ]


@pytest.mark.parametrize(("lon", "lat", "crs"), [(5.99, 48, 32631), (15.6, 78.2, 32633)])
def test_reprojection_across_utm_zones_and_in_arctic(tmp_path, lon, lat, crs):
    table = make_footprints(lon=lon, lat=lat)
    path = write_table(table.to_crs(crs), tmp_path / "a.gpkg")
    assert_same_geometries(read_objects(path, within=shapely.box(*table.total_bounds)), table)


def test_read_objects_ignores_macos_metadata_in_zip(tmp_path):
    write_table(make_footprints(), tmp_path / "a.shp")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for file in tmp_path.glob("a.*"):
            archive.write(file, f"my town/{file.name}")
        archive.writestr("__MACOSX/my town/._a.shp", "x")
    assert len(read_objects(tmp_path / "b.zip")) == 3


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_fid_column_provides_ids(tmp_path, suffix):
    path = write_table(make_footprints(fid=[5, 8, 13]), tmp_path / f"a{suffix}")
    assert read_objects(path).object_id.tolist() == ["5", "8", "13"]
    assert read_objects(path, id_column="FID").object_id.tolist() == ["5", "8", "13"]


def test_duplicate_ids_are_dropped_or_suffixed(tmp_path):
    table = make_footprints(id=["a", "a", "a#2"]).iloc[[0, 0, 1, 2]]
    objects = read_objects(write_table(table, tmp_path / "a.gpkg"))
    assert objects.object_id.tolist() == ["a", "a#3", "a#2"]
    assert objects.attrs["skipped"] == {"repeats another row": 1}


def test_id_column_and_label_column_select_columns(tmp_path, caplog):
    path = write_table(
        make_footprints(ref=list("abc"), usage=["Shop", "igloo", None]), tmp_path / "a.gpkg"
    )
    objects = read_objects(path, id_column="REF")
    assert objects.set_index("object_id").label.dropna().to_dict() == {"a": "shop"}
    assert "'igloo'" in caplog.text
    other = write_table(make_footprints(1, reported=["Shop"]), tmp_path / "b.gpkg")
    assert read_objects(other, label_column="reported").label.tolist() == ["shop"]
    with pytest.raises(InputError, match="choose from ref, usage"):
        read_objects(path, id_column="code")
    with pytest.raises(InputError, match="not in the class set: 'a'"):
        read_objects(path, label_column="ref")


def test_osm_export_is_labelled_from_tags(tmp_path):
    table = make_footprints(
        4,
        id=["way/1", "way/2", "way/3", "node/4"],
        BUILDING=["apartments", None, None, None],
        landuse=[None, "industrial", "residential", None],
        shop=[None, None, None, "bakery"],
    )
    table.loc[3, "geometry"] = table.geometry[0].centroid
    objects = read_objects(write_table(table, tmp_path / "a.geojson"))
    assert objects.kind.tolist() == ["building", "site"]
    assert objects.label.tolist() == ["residential", "industrial"]
    assert objects.other_labels[0] == "shop"
    assert objects.attrs["from_osm"]


def test_kind_column_sets_kind(tmp_path):
    path = write_table(make_footprints(Kind=["Site", "building", "house"]), tmp_path / "a.gpkg")
    assert read_objects(path).blocks_view.tolist() == [False, True, True]
    assert len(read_objects(path, "function3")) == 2


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".parquet"])
def test_missing_crs_is_inferred_or_required(tmp_path, suffix):
    table = make_footprints()
    degrees = write_table(table.set_crs(None, allow_override=True), tmp_path / f"a{suffix}")
    assert_same_geometries(read_objects(degrees), table)
    metres = write_table(
        table.to_crs(2154).set_crs(None, allow_override=True), tmp_path / f"b{suffix}"
    )
    with pytest.raises(InputError, match="--crs"):
        read_objects(metres)
    with pytest.raises(InputError, match="not recognized"):
        read_objects(metres, crs="Lambert")
    assert_same_geometries(read_objects(metres, crs="EPSG:2154"), table)


@pytest.mark.parametrize("within", [None, shapely.box(139, 35, 140, 36)])
def test_swapped_axes_are_corrected(tmp_path, within):
    tokyo = make_footprints(lon=139.7, lat=35.6)
    swapped = tokyo.set_geometry(tokyo.geometry.transform(lambda xy: xy[:, ::-1]))
    assert_same_geometries(
        read_objects(write_table(swapped, tmp_path / "a.gpkg"), within=within), tokyo
    )


def test_footprint_is_split_at_antimeridian(tmp_path):
    table = make_footprints(1, lon=179.9999, lat=-16.8).to_crs(3460)
    shape = read_objects(write_table(table, tmp_path / "a.gpkg")).geometry[0]
    assert len(shape.geoms) == 2
    assert shape.area == pytest.approx(2e-8, rel=1e-3)


def test_layer_is_detected_or_required(tmp_path):
    path = write_table(make_footprints(), tmp_path / "a.gpkg", layer="houses")
    lines = make_footprints(highway=["primary", None, "path"])
    write_table(lines.set_geometry(lines.boundary), path, layer="roads")
    assert len(read_objects(path)) == 3
    assert read_roads(path).highway.tolist() == ["primary", "path"]
    write_table(make_footprints(1), path, layer="plots")
    with pytest.raises(InputError, match=r"--layer.*: houses, plots"):
        read_objects(path)
    assert len(read_objects(path, layer="Plots")) == 1


def test_skipped_geometries_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(polygons, "MAX_VERTICES", 20)
    box = make_footprints().geometry[0]
    mixed = shapely.GeometryCollection([box, box.centroid])
    table = gpd.GeoDataFrame(geometry=[mixed, None, box.boundary, box.buffer(1e-4)], crs=4326)
    objects = read_objects(write_table(table, tmp_path / "a.geojson"))
    assert objects.geometry[0].equals(box)
    assert objects.attrs["skipped"] == {"no geometry": 1, "not a polygon": 1, "over 20 vertices": 1}


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 4)] * 2), min_size=3, max_size=9), max_size=5))
@example([[(0, 0), (0, 1), (1, 1), (0, 2), (0, 1), (1, 1)]])
def test_repair_areas_repairs_or_counts_any_ring(rings):
    table = gpd.GeoDataFrame(geometry=[shapely.Polygon(ring) for ring in rings], crs=4326)
    skipped = Counter()
    repaired = polygons.repair_areas(table[[]], table.geometry.to_numpy(), skipped)
    assert len(repaired) + skipped.total() == len(rings)
    assert repaired.is_valid.all()
    assert set(repaired.geom_type) <= {"Polygon", "MultiPolygon"}
    assert set(table.geometry[table.is_valid]) <= set(repaired.geometry)


@pytest.mark.parametrize("count", [3, 4, 5, 6])
def test_simple_ring_mask_selects_only_valid_rings(count):
    corners = np.random.default_rng(0).integers(0, 6, (10_000, count, 2)) * 1e-7 + [13.4, 52.5]
    rings = np.concatenate([corners, corners[:, :1]], axis=1)
    simple = polygons.compute_simple_ring_mask(
        rings.reshape(-1, 2), np.arange(len(rings) + 1) * (count + 1)
    )
    valid = shapely.is_valid(shapely.polygons(rings))
    assert valid[simple].all()
    assert simple.sum() > 0.5 * valid.sum() or count == 3  # triangles use the full check
