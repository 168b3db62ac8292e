"""Tests that batched, disk-backed processing gives the same results as a single batch."""

import errno
import tempfile

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import groundsight as gs
from groundsight.errors import InputError
from groundsight.io import external_sort
from groundsight.objects import feature_buffer, read_roads
from groundsight.objects.osm import multipolygons, opl_parser


@pytest.fixture
def city_file(osm_builder):
    """Return an OSM file with shuffled blocks, tagged points and one building over many blocks."""
    rng = np.random.default_rng(0)
    for x, y in rng.permutation([(x, y) for x in range(-8, 8) for y in range(-8, 8)]).tolist():
        block = osm_builder.add_square(
            100 * x, 100 * y, {"building": "yes"} if x % 4 else None, size=80
        )
        if not x % 4:
            osm_builder.add_relation(
                [block, osm_builder.add_square(100 * x + 20, 100 * y + 20, size=40)],
                {"building": "yes"},
            )
        osm_builder.add_way(
            [(100 * x, 100 * y - 9), (100 * x + 80, 100 * y - 9)], {"highway": "service"}
        )
    osm_builder.add_square(-450, -450, {"building": "yes"}, size=900)
    point_tags = [{"shop": "bakery"}, {"amenity": "cafe"}, {"amenity": "school"}]
    for index, (x, y) in enumerate(rng.integers(-800, 800, (400, 2)).tolist()):
        osm_builder.add_node(x, y, point_tags[index % 3])
    return osm_builder.save()


def reduce_batch_sizes(monkeypatch):
    monkeypatch.setattr(external_sort, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(external_sort, "_RUN_BYTES", 4000)
    monkeypatch.setattr(external_sort, "_CHUNK_ROWS", 5)
    monkeypatch.setattr(feature_buffer, "FEATURE_BATCH_ROWS", 32)
    monkeypatch.setattr(multipolygons, "_RELATIONS_PER_BATCH", 20)
    monkeypatch.setattr(opl_parser, "_BATCH_BYTES", 4000)


def test_batching_preserves_tables(city_file, tmp_path, monkeypatch):
    objects, roads = gs.read_objects(city_file), read_roads(city_file)
    summary = gs.run_objects(tmp_path / "single", city_file)
    assert_geodataframe_equal(gpd.read_parquet(tmp_path / "single/objects.parquet"), objects)
    assert objects.other_labels.count() > 20

    reduce_batch_sizes(monkeypatch)
    assert_geodataframe_equal(gs.read_objects(city_file), objects)
    assert_geodataframe_equal(read_roads(city_file), roads)
    assert gs.run_objects(tmp_path / "batched", city_file) == summary
    with pq.ParquetFile(tmp_path / "batched/objects.parquet") as file:
        groups = [file.read_row_group(index)["geometry"] for index in range(file.num_row_groups)]
    boxes = [shapely.box(*shapely.total_bounds(shapely.from_wkb(group))) for group in groups]
    assert len(boxes) >= 8
    assert np.median(shapely.area(boxes)) < shapely.box(*objects.total_bounds).area / 3


def test_batching_preserves_area_filter(city_file, tmp_path, monkeypatch):
    reduce_batch_sizes(monkeypatch)
    area = shapely.box(1.95, 47.95, 2.049, 48.049)
    gs.run_objects(tmp_path / "w", city_file, area=area)
    inside, neighbours = (
        gpd.read_parquet(tmp_path / "w" / name)
        for name in ("objects.parquet", "neighbours.parquet")
    )
    monkeypatch.undo()
    expected = gs.read_objects(city_file, within=area).sort_values("object_id", ignore_index=True)
    assert_geodataframe_equal(inside.sort_values("object_id", ignore_index=True), expected)
    assert len(neighbours) > 10
    assert not neighbours.intersects(area).any()


def test_only_large_map_spills_to_disk_and_reports_full_disk(city_file, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    assert len(gs.read_objects(city_file)) == 257
    reduce_batch_sizes(monkeypatch)
    with pytest.raises(InputError, match=r"filled up.*TMPDIR"):
        gs.read_objects(city_file)


@given(st.lists(st.lists(st.integers(-9, 9) | st.integers(-(2**63), 2**63 - 1))), st.integers(1, 9))
@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_external_sorter_sorts_stably_without_splitting_keys(monkeypatch, batches, batch_rows):
    reduce_batch_sizes(monkeypatch)
    monkeypatch.setattr(external_sort, "_RUN_BYTES", 100)
    sorter, expected = external_sort.ExternalSorter(), []
    for batch in batches:
        keys = np.array(batch, np.int64)
        sequence_numbers = len(expected) + np.arange(len(keys))
        sorter.add(pa.table({"key": keys, "sequence": sequence_numbers}), keys)
        expected += zip(batch, sequence_numbers.tolist(), strict=True)
    sorted_batches = [sorted_batch.to_pydict() for sorted_batch in sorter.iter_batches(batch_rows)]
    assert [
        row for sorted_batch in sorted_batches for row in zip(*sorted_batch.values(), strict=True)
    ] == sorted(expected)
    assert sum(len(set(sorted_batch["key"])) for sorted_batch in sorted_batches) == len(
        {key for key, _ in expected}
    )
