import geopandas as gpd
import pytest
import shapely

from groundsight.schemas import USE_COLUMNS, WGS84, conform_to_schema
from groundsight.taxonomy import ClassSet, UseClass


@pytest.fixture(scope="session")
def classes():
    return ClassSet(
        name="test",
        classes=(
            UseClass(name="home", title="Homes", colour="#0000ff", prompts=("a house",)),
            UseClass(name="shop", title='<"B&B"> $\\x$', colour="#ff0000", prompts=("a shop",)),
            UseClass(name="park", title="公園", colour="#00ff00", prompts=("a park",)),
        ),
    )


@pytest.fixture
def uses():
    """Return four objects: mapped with a hole, uncertain, unseen multipolygon, and confirmed."""
    courtyard = shapely.box(0, 0, 3, 3).difference(shapely.box(1, 1, 2, 2))
    multipolygon = shapely.MultiPolygon([shapely.box(0, 4, 1, 5), shapely.box(2, 4, 3, 5)])
    geometries = [courtyard, shapely.box(4, 0, 6, 2), multipolygon, shapely.box(4, 4, 6, 6)]
    columns = {
        "object_id": ["relation/1", "way/2", "007", "way/4"],
        "use": ["home", "shop", None, "home"],
        "confidence": [0.9, 0.375, None, 0.25],
        "status": ["mapped", "uncertain", "unseen", "uncertain"],
        "n_views": [3, 1, 0, 2],
        "confirmed_use": [None, None, None, "park"],
        "final_use": ["home", "shop", None, "park"],
        "final_use_source": ["picture", "picture", None, "review"],
        "agrees_with_osm": [True, False, None, None],
        "confidence_kind": "score",
        "kind": "building",
        "name": ["Hôtel 東京", "=1+1", None, 'a, "b"\nc'],
    }
    geometry = shapely.transform(geometries, lambda xy: (xy / 10_000 + (13.4, 52.5)).round(7))
    return conform_to_schema(gpd.GeoDataFrame(columns, geometry=geometry, crs=WGS84), USE_COLUMNS)
