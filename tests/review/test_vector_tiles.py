"""Vector tiles, decoded with GDAL's MVT driver as the reference."""

import numpy as np
import pandas as pd
import pyogrio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_workspace import (
    build_finished_workspace,
    compute_grid_coordinates,
    generate_random_objects,
)

from groundsight.outputs.web.payload import project_to_web_mercator
from groundsight.pipeline.finished_map import read_finished_map_data
from groundsight.review import vector_tiles
from groundsight.review.mvt_encoder import LINE, POINT, POLYGON, TILE_EXTENT, encode_layer


def decode_layer(tile, layer):
    table = pyogrio.read_dataframe(tile, layer=layer, CLIP="NO")
    y_down_geometries = shapely.transform(
        table.geometry.to_numpy(), lambda xy: xy * (1, -1) + (0, TILE_EXTENT)
    )
    return table, y_down_geometries


square_specs = st.tuples(st.integers(0, 3000), st.integers(0, 3000), st.integers(3, 300))


@given(
    st.lists(square_specs, min_size=1, max_size=8), st.booleans(), st.text("aé東<= ", max_size=200)
)
def test_multipolygons_with_holes_round_trip(squares, is_reversed, name):
    shapes = [
        shapely.MultiPolygon(
            [
                shapely.box(x, y, x + s, y + s) - shapely.box(x + 1, y + 1, x + 2, y + 2),
                shapely.box(x + 2 * s, y, x + 3 * s, y + s),
            ]
        )
        for x, y, s in squares
    ]
    shapes = shapely.reverse(shapes) if is_reversed else np.array(shapes)
    ids = np.arange(len(shapes)) * 100_000
    properties = pd.DataFrame({"size": [s for *_, s in squares], "name": name}, ids)
    tile = encode_layer("things", POLYGON, shapes, properties, lambda xy: xy)
    table, decoded = decode_layer(tile, "things")
    assert shapely.equals(decoded, shapes).all()
    assert table["mvt_id"].tolist() == ids.tolist()
    assert table[["size", "name"]].to_numpy().tolist() == properties.to_numpy().tolist()


vertices = st.tuples(*[st.integers(-64, TILE_EXTENT + 64)] * 2)
paths = st.lists(vertices, min_size=2, max_size=40, unique=True)


@given(st.lists(st.lists(paths, min_size=1, max_size=3), min_size=1, max_size=5), st.data())
def test_lines_points_and_integers_round_trip(features, data):
    numbers = st.lists(st.integers(0, 2**53), min_size=len(features), max_size=len(features))
    properties = pd.DataFrame({"number": data.draw(numbers)})
    lines = np.array([shapely.MultiLineString(lines) for lines in features])
    points = shapely.points([lines[0][0] for lines in features])
    for geometry_type, shapes in ((LINE, lines), (POINT, points)):
        table, decoded = decode_layer(
            encode_layer("a", geometry_type, shapes, properties, lambda xy: xy), "a"
        )
        for expected, actual in zip(shapes, decoded, strict=True):
            assert (
                shapely.get_coordinates(actual).tolist()
                == shapely.get_coordinates(expected).tolist()
            )
        assert table["number"].tolist() == properties["number"].tolist()


@given(
    st.lists(st.lists(st.tuples(*[st.floats(100, 104)] * 2), min_size=3, max_size=8), max_size=6)
)
def test_collapsed_polygons_do_not_corrupt_other_features(rings):
    square = shapely.box(0, 0, 50, 50)
    shapes = np.array([*(shapely.MultiPoint(ring).convex_hull for ring in rings), square])
    properties = pd.DataFrame({"number": range(len(shapes))})
    table, decoded = decode_layer(
        encode_layer("a", POLYGON, shapes, properties, lambda xy: xy), "a"
    )
    assert decoded[-1].equals(square)
    assert table["number"].tolist() == table["mvt_id"].tolist()
    assert (shapely.hausdorff_distance(decoded, shapes[table["number"]]) < 1).all()


def test_antimeridian_footprint_is_in_tiles_on_both_sides(tmp_path):
    map_data = read_finished_map_data(build_finished_workspace(tmp_path / "street"))
    map_data.uses.loc[0, "geometry"] = shapely.box(179.9999, -16.8, -179.9997, -16.7999)
    renderer = vector_tiles.VectorTileRenderer(map_data)
    y = int(project_to_web_mercator(np.array([[0, -16.8]]))[0, 1] * 2**16)
    for x, edge in ((2**16 - 1, TILE_EXTENT), (0, 0)):
        _, (shape,) = decode_layer(
            renderer.render_tile(16, x, y, map_data.compute_display_attributes()), "shapes"
        )
        assert shape.bounds[0] < edge < shape.bounds[2]


def test_geometry_smaller_than_grid_is_dropped():
    lines = shapely.linestrings([[(5, 5), (5.1, 5.1)], [(9, 9), (1, 300)]])
    names = pd.DataFrame({"name": [None, "long"]})
    table, decoded = decode_layer(encode_layer("roads", LINE, lines, names, lambda xy: xy), "roads")
    assert table["name"].tolist() == ["long"]
    assert decoded[0].equals(lines[1])
    assert encode_layer("roads", LINE, lines[:1], names[:1], lambda xy: xy) == b""


def test_tile_of_non_osm_footprints_has_no_road_layer(tmp_path):
    map_data = read_finished_map_data(build_finished_workspace(tmp_path / "street", from_osm=False))
    tile_xy = (project_to_web_mercator(compute_grid_coordinates(1))[0] * 2**14).astype(int)
    tile = vector_tiles.VectorTileRenderer(map_data).render_tile(
        14, *tile_xy, map_data.compute_display_attributes()
    )
    assert pyogrio.list_layers(tile)[:, 0].tolist() == ["shapes", "dots"]


def test_low_zoom_tile_is_sampled_and_high_zoom_tile_is_complete(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_tiles, "_MAX_DOTS", 100)
    monkeypatch.setattr(vector_tiles, "_MAX_SHAPES", 100)
    objects = generate_random_objects(2500).assign(use="residential", confidence=0.9, label=None)
    objects.loc[1234, "use"] = "fuel"
    map_data = read_finished_map_data(
        build_finished_workspace(tmp_path / "city", objects, photos=False)
    )
    renderer = vector_tiles.VectorTileRenderer(map_data)
    fuel_xy = project_to_web_mercator(compute_grid_coordinates(2500))[1234]

    dots, _ = decode_layer(
        renderer.render_tile(
            8, *(fuel_xy * 2**8).astype(int), map_data.compute_display_attributes()
        ),
        "dots",
    )
    assert 60 < len(dots) < 140
    assert 1234 in dots["mvt_id"].tolist()

    tile_xy = (fuel_xy * 2**14).astype(int)
    table, shapes = decode_layer(
        renderer.render_tile(14, *tile_xy, map_data.compute_display_attributes()), "shapes"
    )
    expected_ids = np.flatnonzero(
        (
            (project_to_web_mercator(compute_grid_coordinates(2500)) * 2**14).astype(int) == tile_xy
        ).all(axis=1)
    )
    assert set(expected_ids) <= set(table["mvt_id"])
    (fuel,) = shapes[table["use"] == map_data.class_styles.index.get_loc("fuel")]
    assert fuel.contains(shapely.Point((fuel_xy * 2**14 - tile_xy) * TILE_EXTENT))
