"""Labelled towns for training and evaluating the context model, cached as Parquet."""

from pathlib import Path

import numpy as np
import osmium
import pandas as pd
import pyarrow as pa
import shapely

import groundsight as gs
from groundsight._typing import IndexArray
from groundsight.evidence.context.blocks import compute_blocks
from groundsight.evidence.context.features import compute_context_features
from groundsight.evidence.context.model import CLASS_NAMES
from groundsight.evidence.context.surroundings import Surroundings, detect_available_layers
from groundsight.io.cache import get_cache_directory
from groundsight.objects.polygons import unpack_shapes
from groundsight.objects.surroundings import (
    create_empty_surroundings_table,
    read_surroundings_batches,
)

# Files of `osm/` that add labels to training. They are never evaluated.
_EXTRA_FILES = ("Helsinki", "chicago_loop", "monaco", "rutland-latest")


def list_towns(data_directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the OSM files of the evaluated towns, and those that are used for training only."""
    towns = sorted((data_directory / "towns").glob("*.osm.pbf"))
    if not towns:
        raise SystemExit(f"`data_directory` {data_directory} has no towns/*.osm.pbf.")
    extras = [data_directory / "osm" / f"{name}.osm.pbf" for name in _EXTRA_FILES]
    return towns, [path for path in extras if path.exists()]


def get_default_cache_directory() -> Path:
    """Return the directory for the towns' features and the left-out models."""
    return get_cache_directory() / "context-towns"


def read_surroundings(path: Path) -> Surroundings:
    """Read all layers of the map file at `path` into memory, with the pipeline's readers."""
    buildings = gs.read_objects(path).query("kind == 'building'")
    empty = create_empty_surroundings_table()
    batches = [batch.cast(empty.schema) for batch in read_surroundings_batches(path, None)]
    packed = pa.concat_tables([empty, *batches])
    rows = packed.select(["layer", "category"]).to_pandas().assign(geometry=unpack_shapes(packed))
    layers = {"roads": gs.read_roads(path), **dict(iter(rows.groupby("layer")))}
    row_counts = {name: len(table) for name, table in layers.items()}
    available_layers = detect_available_layers(len(buildings), row_counts)
    return Surroundings(buildings, **layers, available_layers=available_layers)


def load_town(path: Path, cache_directory: Path) -> pd.DataFrame:
    """Return the features, labels, tags and blocks of the buildings in the OSM file at `path`.

    Delete `cache_directory` after a change to the features.
    """
    name = path.name.split(".")[0]
    cache_path = cache_directory / f"{name}.parquet"
    if not cache_path.exists():
        surroundings = read_surroundings(path)
        columns = ["object_id", "geometry", "label", "label_source", "underground"]
        table = pd.DataFrame(surroundings.buildings[columns]).merge(
            _read_tags(path), on="object_id"
        )
        table = table[~table.pop("underground")].reset_index(drop=True)
        features = compute_context_features(table, surroundings)
        geometries = table.pop("geometry").to_numpy()
        table = table.assign(
            town=name, block=compute_blocks(geometries), wkb=shapely.to_wkb(geometries)
        )
        cache_directory.mkdir(parents=True, exist_ok=True)
        table.join(features).to_parquet(cache_path)
    return pd.read_parquet(cache_path)


def get_class_indices(town: pd.DataFrame, source: str = "tag") -> IndexArray:
    """Return each building's index in `CLASS_NAMES` if `source` labels it, else -1."""
    labels = town["label"].where(town["label_source"] == source)
    return np.array(pd.Index(CLASS_NAMES).get_indexer(labels))


def _read_tags(path: Path) -> pd.DataFrame:
    processor = osmium.FileProcessor(str(path), osmium.osm.WAY | osmium.osm.RELATION)
    rows = [
        (
            f"{'way' if isinstance(element, osmium.osm.Way) else 'relation'}/{element.id}",
            element.tags.get("building"),
            element.tags.get("building:levels"),
        )
        for element in processor.with_filter(osmium.filter.KeyFilter("building"))
    ]
    table = pd.DataFrame(rows, columns=["object_id", "building", "levels"])
    levels = pd.to_numeric(table["levels"], errors="coerce").astype(np.float64)
    return table.assign(levels=levels.where(levels.between(1, 150))).drop_duplicates("object_id")
