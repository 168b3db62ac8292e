"""Geocoding tests with fictional boundaries in OSM's schema."""

import pytest
import shapely
from support.fake_http_server import respond_in_sequence
from support.fake_overpass import FakeOverpass, format_osm_xml

from groundsight.errors import InputError
from groundsight.io.http import ServiceError
from groundsight.objects.area import resolve_area

TOWN = (shapely.box(1, 41, 2, 42) - shapely.box(1.1, 41.1, 1.2, 41.2)) | shapely.box(3, 41, 4, 42)


@pytest.fixture
def osm_database(overpass):
    osm_database = overpass.handler
    osm_database.add_boundary(1, "Westland", 2, (0, 40, 10, 50), **{"ISO3166-1:alpha2": "WL"})
    osm_database.add_boundary(2, "Ostland", 2, (10, 40, 20, 50), **{"name:en": "Eastland"})
    osm_database.add_boundary(3, "Saint-Éloi", 8, TOWN, **{"name:en": "Saint Eligius"})
    osm_database.add_boundary(4, "Neustadt", 8, (5, 45, 6, 46), population="900")
    osm_database.add_boundary(5, "Neustadt", 8, (15, 45, 16, 46), population="52000")
    osm_database.add_boundary(6, "Gießen", 8, (7, 47, 8, 48))
    return osm_database


@pytest.mark.parametrize(
    "text",
    [
        "Saint-Éloi",
        " Saint-E\N{COMBINING ACUTE ACCENT}loi ",
        "saint eloi",
        "Saint Eligius",
        "Saint-Éloi, Westland",
        "relation/3",
        "https://www.openstreetmap.org/relation/3#map=12/41/1",
    ],
)
def test_geocoding_returns_outline_with_holes_and_exclaves(osm_database, text):
    assert resolve_area(text).equals(TOWN)


def test_geocoding_matches_double_s_to_sharp_s(osm_database):
    assert resolve_area("giessen").bounds == (7, 47, 8, 48)


def test_geocoding_caches_outline(osm_database, overpass):
    assert resolve_area("Saint-Éloi").equals(resolve_area("Saint-Éloi"))
    assert len(overpass.requests) == 2  # the search and the outline


def test_ambiguous_name_error_lists_candidates(osm_database):
    with pytest.raises(InputError) as caught:
        resolve_area("Neustadt")
    assert str(caught.value) == (
        "2 places are named 'Neustadt': relation/5 (Neustadt, Eastland; level 8; at 15.50,45.50), "
        "relation/4 (Neustadt, Westland; level 8; at 5.50,45.50). Select one by its id, as in "
        "--area relation/5, or add its region or country after a comma."
    )
    for text, west in {"relation/5": 15, "Neustadt, ostland": 15, "Neustadt, WL": 5}.items():
        assert resolve_area(text).bounds[0] == west


def test_ambiguous_name_error_truncates_candidates(osm_database):
    for index in range(40):
        osm_database.add_boundary(100 + index, "Neustadt", 8, (index, 0, index + 0.5, 1))
    with pytest.raises(InputError, match=r"^42 places .*: relation/5 .* and 30 more\. Select"):
        resolve_area("Neustadt")


def test_geocoding_prefers_town_to_nested_boundaries(osm_database, caplog):
    osm_database.add_boundary(7, "Gießen", 7, (6, 46, 9, 49))
    osm_database.add_boundary(8, "Gießen", 9, (7.1, 47.1, 7.2, 47.2))
    assert resolve_area("Gießen").bounds == (7, 47, 8, 48)
    assert all(f"relation/{index}" in caplog.text for index in (6, 7, 8))
    osm_database.add_boundary(9, "Gießen", 9, (17, 47, 18, 48))
    with pytest.raises(InputError, match="4 places"):
        resolve_area("gießen")


@pytest.mark.parametrize("text", ["Atlantis", "Neustadt, Atlantis", "Neu.*", 'a\\"];out;rel["b'])
def test_unknown_name_error_suggests_alternatives(osm_database, text):
    with pytest.raises(InputError, match=r"no boundary named .* pass a bounding box"):
        resolve_area(text)


def test_geocoding_escapes_quotes_and_backslashes(osm_database):
    osm_database.add_boundary(7, 'The "Old" Town\\Port', 8, (1, 1, 2, 2))
    assert resolve_area('The "Old" Town\\Port').bounds == (1, 1, 2, 2)


def test_resolve_area_ignores_directory_with_same_name(osm_database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Gießen").mkdir()
    assert resolve_area("Gießen").bounds == (7, 47, 8, 48)


@pytest.mark.parametrize("relation_id", [3, 999])
def test_geocoding_rejects_open_or_missing_boundary(osm_database, relation_id):
    del osm_database.elements["relation", 3].members[-1]
    with pytest.raises(InputError, match="no closed outline"):
        resolve_area(f"relation/{relation_id}")


def test_geocoding_reports_errors_in_recorded_responses(overpass, shared_data):
    response_directory = shared_data / "replies" / "overpass"
    overpass.handler = respond_in_sequence(
        (response_directory / "remark_timeout_200.json").read_bytes()
    )
    with pytest.raises(ServiceError, match="timed out"):
        resolve_area("Troisdorf")
    road_relation = (response_directory / "relation_out_geom.json").read_bytes()
    overpass.handler = respond_in_sequence(road_relation)
    with pytest.raises(InputError, match="no closed outline"):
        resolve_area("relation/23092")


def test_geocoding_uses_local_map_without_request(overpass, shared_data):
    rutland = resolve_area("rutland", shared_data / "osm" / "rutland-latest.osm.pbf")
    oakham, stamford = shapely.Point(-0.73, 52.67), shapely.Point(-0.48, 52.653)
    assert rutland.contains(oakham)
    assert not rutland.contains(stamford)
    assert not overpass.requests


def test_geocoding_queries_overpass_if_local_boundary_is_incomplete(osm_database, tmp_path):
    local_database = FakeOverpass()
    missing_way, _ = local_database.add_boundary(6, "Gießen", 8, (7, 47, 8, 48)).members[0]
    local_database.add_boundary(8, "Gießen", 9, (7.1, 47.1, 7.2, 47.2))
    file = tmp_path / "cut.osm"
    file.write_text(
        format_osm_xml(
            element for element in local_database.elements.values() if element is not missing_way
        ),
        "utf-8",
    )
    assert resolve_area("Gießen", file).bounds == (7, 47, 8, 48)
