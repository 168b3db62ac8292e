import pytest

from groundsight.objects import read_objects
from groundsight.objects.name_matching import NameMatcher
from groundsight.taxonomy import load_classes


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("Hôtel de Ville", "government"),
        ("HOTEL-DE-VILLE de Lyon", "government"),
        ("Hôtel-Dieu", "hospital"),
        ("Hôtel de la Poste", "hotel"),
        ("Hôtel particulier Sully", None),
        ("Café de la Poste", "food"),
        ("La Poste", "post_office"),
        ("Rue de l\u2019Église", None),
        ("Église Saint-Pierre", "religious"),
        ("Ancienne gare", None),
        ("Château d'eau", None),
        ("Parking Hôpital", "parking"),
        ("Park Hotel", "hotel"),
        ("Hotel Central Park", "hotel"),
        ("Hospital Car Park", "parking"),
        ("University Hospital", "hospital"),
        ("Church Street", None),
        ("Church St", None),
        ("Church St Mary", "religious"),
        ("Church Street Cafe", "food"),
        ("Church of England Primary School", "educational"),
        ("St Mary's Church of England Primary School", "educational"),
        ("Church of St Mary", "religious"),
        ("Church Cottage", "residential"),
        ("The Old School", None),
        ("The Former Post Office", None),
        ("Churchill Parker", None),
        ("Hotel zur Post", "hotel"),
        ("Am Rathaus", None),
        ("Café Museum", "food"),
        ("Albert-Einstein-Schule", "educational"),
        ("Iglesia de San José", "religious"),
        ("Calle Iglesia", None),
        ("Bar del Ayuntamiento", "food"),
        ("Hospital Universidad de Chile", "hospital"),
        ("Colegio Parque Norte", "educational"),
    ],
)
def test_name_matcher_uses_head_noun(name, label):
    assert NameMatcher(load_classes("urban").classes).find_label(name) == label


def label_building(osm_builder, classes, tags, points=()):
    osm_builder.add_square(0, 0, {"building": "yes", **tags})
    for point in points:
        osm_builder.add_node(1, 1, point)
    osm_builder.add_node(3, 3, {"amenity": "school"})
    row = read_objects(osm_builder.save(), classes).iloc[0]
    return " ".join(row[["label", "label_source", "other_labels"]].dropna())


SHOP, CAFE = {"shop": "bakery"}, {"amenity": "cafe"}


@pytest.mark.parametrize(
    ("tags", "points", "expected"),
    [
        ({}, [], ""),
        ({"shop": "vacant"}, [{"amenity": "bench"}], ""),
        ({"name": "Park Hotel"}, [], "hotel name"),
        ({"name": "Victoria Park"}, [], ""),
        ({"building": "house", "name": "Station Hotel"}, [], "residential tag"),
        ({"building": "church", **CAFE}, [], "food tag religious"),
        ({"office": "government"}, [], "government tag"),
        ({"amenity": "bench;library"}, [], "educational tag"),
        ({"building:use": "office"}, [], "office tag"),
        ({"building": "apartments"}, [SHOP, SHOP, CAFE], "residential tag shop;food"),
        ({}, [SHOP, CAFE, SHOP], "shop point food"),
        ({"name": "Ritz Hotel"}, [CAFE, CAFE, {"tourism": "hotel"}], "hotel point food"),
        ({"name": "Hôtel de Ville"}, [CAFE], "food point government"),
        ({"building": "no", "leisure": "park"}, [CAFE], "park tag"),
    ],
)
def test_urban_labelling(osm_builder, tags, points, expected):
    assert label_building(osm_builder, "urban", tags, points) == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"name": "Musée Rodin", "building": "church"}, "heritage name"),
        ({"name": "Café de la Poste"}, ""),
        ({"name": "Café Rathaus"}, ""),
        ({"building": "church", "amenity": "place_of_worship"}, "religious tag"),
        ({"building": "church", "amenity": "school"}, ""),
        ({"building": "no", "leisure": "garden", "name": "Park Hotel"}, "park tag"),
    ],
)
def test_landuse16_labelling(osm_builder, tags, expected):
    assert label_building(osm_builder, "landuse16", tags, [SHOP]) == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"name": "Park Hotel", "tourism": "hotel"}, ""),
        (SHOP, "commercial tag"),
        ({"building": "commercial", **SHOP, **CAFE}, "commercial tag"),
        ({"building": "apartments", **SHOP}, ""),
        ({"building": "house"}, "residential tag"),
        ({"building": "school"}, "other tag"),
    ],
)
def test_function3_labelling(osm_builder, tags, expected):
    assert label_building(osm_builder, "function3", tags, [SHOP]) == expected


def test_exact_tag_takes_precedence_over_wildcard(osm_builder, tmp_path):
    (tmp_path / "c.toml").write_text('[classes.shop]\n[classes.baker]\ntags = "shop=bakery"')
    assert label_building(osm_builder, tmp_path / "c.toml", SHOP) == "baker tag"
