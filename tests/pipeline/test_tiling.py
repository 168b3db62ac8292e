"""The map must not depend on how a region is split into tiles and batches."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.scene_factories import make_objects, make_pictures

import groundsight as gs
from groundsight.evidence.street import extractor
from groundsight.geometry.morton import (
    compute_cell_ids,
    compute_morton_codes,
    compute_tile_starts,
    find_tile_indices,
)
from groundsight.outputs.geopackage import read_geopackage
from groundsight.pipeline import tiling
from groundsight.pipeline.stages import encode_views, render
from groundsight.pipeline.stores import open_workspace_stores

POSITIONS = st.lists(st.tuples(st.floats(-180, 180), st.floats(-90, 90)), min_size=1, max_size=40)


@given(POSITIONS, st.floats(1e-6, 1), st.integers(1, 9), st.integers(0, 8), st.integers(8, 24))
def test_tiles_hold_whole_cells_and_have_bounded_size(
    positions, scale, max_size, min_bits, max_bits
):
    morton_codes = compute_morton_codes(*(scale * np.array(positions)).T)
    starts = compute_tile_starts(
        morton_codes, max_size, min_cell_bits=min_bits, max_cell_bits=max_bits
    )
    assignments = pd.DataFrame(
        {
            "tile": find_tile_indices(morton_codes, starts),
            "cell": compute_cell_ids(morton_codes, min_bits),
        }
    )
    assert set(assignments["tile"]) == set(range(len(starts)))
    assert (assignments.groupby("cell")["tile"].nunique() == 1).all()
    for _, tile in assignments.assign(block=compute_cell_ids(morton_codes, max_bits)).groupby(
        "tile"
    ):
        assert len(tile) <= max_size or tile["cell"].nunique() == 1
        assert tile["block"].nunique() == 1


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """The objects file and picture table of a 1 km street.

    It has two rows of houses, a park along its length, and a dense cluster of pictures.
    """
    directory, rng = tmp_path_factory.mktemp("street"), np.random.default_rng(0)
    shapes = {"park": (-500, -60, 500, -12)}
    for east in range(-500, 500, 25):
        shapes |= {
            f"front {east}": (east, 9, east + 16, 19),
            f"back {east}": (east, 45, east + 24, 70),
        }
    objects = make_objects(shapes, sites=["park"])
    objects.to_file(directory / "objects.gpkg")
    positions = [(east, 0) for east in [*range(-500, 500, 20), *range(-120, 120, 3)]] + [(8, 10)]
    pictures = make_pictures(positions).assign(
        heading=rng.choice([0, 0, 0, 20, 180], len(positions))
    )
    pictures["path"] = [f"{index}.jpg" for index in range(len(positions))]
    for path in pictures["path"]:
        blocks = Image.fromarray(rng.integers(0, 255, (9, 12, 3), np.uint8))
        blocks.resize((800, 600), Image.Resampling.NEAREST).save(directory / path)
    pictures[["path", "lon", "lat", "heading", "hfov"]].to_csv(
        directory / "pictures.csv", index=False
    )
    return directory / "objects.gpkg", directory / "pictures.csv"


@pytest.mark.parametrize("rule", ["visible", "facade"])
def test_small_tiles_give_the_same_map_as_one_tile(
    street, tiny_encoder, tmp_path, monkeypatch, rule
):
    objects, pictures = gs.read_objects(street[0]), gs.read_pictures(street[1])
    expected = gs.map_uses(objects, pictures, rule=rule, encoder=tiny_encoder)

    monkeypatch.setattr(tiling, "PICTURES_PER_TILE", 1)
    monkeypatch.setattr(encode_views, "VIEWS_PER_TILE", 40)
    for module in (tiling, render):
        monkeypatch.setattr(module, "OBJECTS_PER_BATCH", 30)
    tile_counts, write_output = Counter(), tiling.Tile.write_output

    def count_and_write_output(tile, rows):
        tile_counts[tile.directory] += 1  # each stage has its own directory
        write_output(tile, rows)

    monkeypatch.setattr(tiling.Tile, "write_output", count_and_write_output)
    encoding = gs.EncoderOptions(str(tiny_encoder))
    gs.run_map(tmp_path / "tiled", *street, linking=gs.LinkOptions(rule), encoding=encoding)

    assert len(tile_counts) == 4  # context_features, link, select_views and encode_views
    assert min(tile_counts.values()) >= 3
    links, order = gs.link(objects, pictures, rule), ["picture_id", "object_id", "x_from"]
    stored = pd.read_parquet(tmp_path / "tiled" / "views.parquet")[links.columns]
    pd.testing.assert_frame_equal(
        *(views.sort_values(order, ignore_index=True) for views in (stored, links))
    )
    tiled = read_geopackage(tmp_path / "tiled" / "map.gpkg")
    assert shapely.equals(tiled.geometry.array, expected.geometry.array).all()
    pd.testing.assert_frame_equal(*(uses.drop(columns="geometry") for uses in (tiled, expected)))
    monkeypatch.undo()
    gs.run_map(tmp_path / "untiled", *street, linking=gs.LinkOptions(rule), encoding=encoding)
    assert read_stored_vectors(tmp_path / "tiled") == read_stored_vectors(tmp_path / "untiled")


def test_user_columns_may_have_any_type(street, tmp_path, monkeypatch):
    table = pd.read_csv(street[1])[:12].assign(place="Mitte")
    table["path"] = [str(street[1].with_name(name)) for name in table["path"]]
    sparse_columns = {"checked": [None] * 11 + [True], "tags": [None] * 11 + [["shop"]]}
    table.assign(**sparse_columns).to_parquet(tmp_path / "pictures.parquet")
    monkeypatch.setattr(tiling, "ROWS_PER_BATCH", 5)
    summary = gs.run_to_link(tmp_path / "workspace", street[0], tmp_path / "pictures.parquet")
    assert summary["pictures_linked"] == 12


def test_map_handles_empty_tiles_and_batches(street, tiny_encoder, tmp_path, monkeypatch):
    """On the antimeridian, with one tile off the map, one too distant and one occluded."""
    origin = (180, -16.8)
    houses = {f"at {east}": (east, 9, east + 16, 19) for east in (-9000, -900, -8, 25)}
    shapes = {**houses, "shed": (3000, 150, 3003, 153)}
    make_objects(shapes, origin).to_file(tmp_path / "objects.gpkg")
    positions = [(-895, 0), (-3, 0), (30, 0), (3001, 0), (20_000, 20_000)]
    paths = [street[1].with_name(f"{index}.jpg") for index in range(len(positions))]
    make_pictures(positions, origin, path=paths).to_csv(tmp_path / "pictures.csv", index=False)
    compute_scores = extractor._compute_visibility_scores
    monkeypatch.setattr(
        extractor,
        "_compute_visibility_scores",
        lambda *arguments: compute_scores(*arguments) * (arguments[0]["object_id"] != "at -900"),
    )
    monkeypatch.setattr(encode_views, "VIEWS_PER_TILE", 1)
    monkeypatch.setattr(tiling, "PICTURES_PER_TILE", 1)
    for module in (tiling, render):
        monkeypatch.setattr(module, "OBJECTS_PER_BATCH", 1)
    inputs = (tmp_path / "objects.gpkg", tmp_path / "pictures.csv")
    summary = gs.run_map(
        tmp_path / "workspace", *inputs, encoding=gs.EncoderOptions(str(tiny_encoder))
    )

    uses = read_geopackage(tmp_path / "workspace" / "map.gpkg").set_index("object_id")
    assert uses["n_views"].to_dict() == dict.fromkeys(shapes, 0) | {"at -8": 1, "at 25": 1}
    assert (summary["hidden"], summary["skipped"]) == (1, {"outside_map": 1})
    assert summary["unused"] == {"objects_hidden": 1, "views_too_small_or_not_needed": 1}


def read_stored_vectors(workspace):
    keys = pd.read_parquet(workspace / "evidence.parquet")["key"].tolist()
    with open_workspace_stores(workspace) as stores:
        return {key: vector.tobytes() for key, vector in stores.vectors.get(keys).items()}
