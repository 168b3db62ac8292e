import json
import re
import unicodedata
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from groundsight.errors import InputError
from groundsight.taxonomy import BUILT_IN_CLASS_SETS, load_classes
from groundsight.taxonomy.loader import build_class_set
from groundsight.taxonomy.schema import ClassEntry


@pytest.fixture
def load_toml(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_text(text, encoding=encoding)
        return load_classes(tmp_path / "mine.toml")

    return write_and_load


def is_grey(colour):
    channels = bytes.fromhex(colour[1:])
    return max(channels) - min(channels) < 40


def test_built_in_sets_have_expected_classes():
    urban, landuse16, function3 = map(load_classes, BUILT_IN_CLASS_SETS)
    added = {"residential", "office", "food", "transport", "agricultural", "outbuilding"}
    assert len(landuse16.names) == 16
    assert set(urban.names) == set(landuse16.names) | added
    assert function3.names == ("commercial", "residential", "other")
    assert function3.for_kind("site") == ()
    building_classes = {use.name for use in urban.for_kind("building")}
    assert set(urban.names) - building_classes == {"forest", "park", "cemetery", "marina"}
    assert set(urban.find("food").prompts) < set(function3.find("commercial").prompts)


@pytest.mark.parametrize("name", BUILT_IN_CLASS_SETS)
def test_built_in_classes_share_no_colour_and_no_tag(name):
    classes = load_classes(name).classes
    tags = [tag for use in classes for tag in use.tags]
    assert len(set(tags)) == len(tags)
    assert len({use.colour for use in classes}) == len(classes)
    assert not any(is_grey(use.colour) for use in classes)


@pytest.mark.parametrize(
    "text",
    [
        "[classes.Shop]\n[classes.street_stall]",
        'classes = ["Shop", "street_stall"]',
        '[[classes]]\nname = "Shop"\n[[classes]]\nName = "street_stall"',
        "\ufeff[Classes.Shop]\r\n[Classes.street_stall]\r\n",
    ],
)
def test_load_classes_accepts_names_only(load_toml, text):
    shop, stall = load_toml(text).classes
    assert shop.prompts == load_classes("urban").find("shop").prompts
    assert (stall.title, stall.prompts) == ("Street stall", ("Street stall",))
    assert stall.applies_to == ("building",)


def test_default_colours_are_distinct_and_not_grey(load_toml):
    classes = load_toml("\n".join(f"[classes.use{number}]" for number in range(60))).classes
    assert len({use.colour for use in classes}) == 60
    assert not any(is_grey(use.colour) for use in classes)


def test_like_merges_values_and_same_name_supplies_defaults(load_toml):
    green, hotel = load_toml(
        '[classes.green]\nlike = ["park", "forest"]\nprompts = "a meadow"\ncolor = "#0A0"\n'
        '[classes.hotel]\nprompts = ["a riad"]'
    ).classes
    assert green.prompts[0] == "a meadow"
    assert {"leisure=park", "natural=wood"} < set(green.tags)
    assert (green.applies_to, green.colour) == (("site",), "#00aa00")
    assert hotel.prompts == ("a riad",)
    assert "tourism=hotel" in hotel.tags


def test_explicit_tag_is_not_inherited_by_another_class(load_toml):
    homes, flats = load_toml(
        '[classes.residential]\n[classes.flats]\ntags = ["building = Apartments|dormitory"]'
    ).classes
    assert flats.tags == ("building=apartments", "building=dormitory")
    assert "building=house" in homes.tags
    assert set(flats.tags).isdisjoint(homes.tags)


def test_fingerprint_follows_content_and_not_layout(load_toml):
    first = load_toml('[classes.a]\nprompts = ["a hut"]').fingerprint
    assert load_toml('# note\n[classes.a]\nprompts = "a hut"').fingerprint == first
    assert load_toml('[classes.a]\nprompts = ["a tent"]').fingerprint != first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[classes.a]\npromts = []", "classes.a: unknown key 'promts'; did you mean 'prompts'"),
        ("[classes.a\n", "not valid TOML.*line 1"),
        ("", "no class is defined"),
        ("[shop]", r"unknown key 'shop'"),
        ('[classes.a]\ncolour = "red"', "not a hex colour"),
        ('[classes.a]\ntags = ["bakery"]', "not an OSM tag"),
        ('[classes.a]\napplies_to = "roof"', '"building", "site" or "both"'),
        ('[classes.a]\nlike = "shops"', "not an urban class"),
        ("[classes.a]\nprompts = 3", "list of strings"),
        ("[classes.a]\n[classes.A]", "defined twice"),
        ('[[classes]]\ntitle = "A"', "needs a name"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "9" * 5000, "not valid TOML"),
        ('[classes.a]\ncolour = "#fff"\nColor = "#000"', "given twice"),
        ('[classes.a]\ntags = "shop=a craft=b"', "not an OSM tag"),
        (f"classes = {[f'c{n}' for n in range(241)]}", "over 240 classes"),
        ("#" * 1_000_001, r"^\S+ is over 1 MB, too large[^;]*; check the path\.$"),
    ],
    ids=lambda value: value[:30],
)
def test_load_classes_reports_errors_in_one_line(load_toml, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load_toml(text)
    assert "\n" not in str(caught.value)


BAKERY = """labelling = "name-first"
[classes.bakery]
title = "Café d'été"
like = ["shop", "food"]
tags = ["shop=bakery|pastry", "craft=bakery"]
keywords = ["bakery", "boulangerie"]
applies_to = ["building", "site"]
"""


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((BAKERY, encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        (re.sub('"(.*?)"', "\u201c\\1\u201d", BAKERY), "utf-8"),
        (re.sub('"(.*?)"', "\u201e\\1\u201c", BAKERY), "cp1252"),
        (re.sub('"(.*?)"', "\u2018\\1\u2019", BAKERY), "utf-8"),
        (unicodedata.normalize("NFD", BAKERY).replace(" ", "\xa0"), "utf-8"),
        (BAKERY.replace('", "', ", ").replace('["', '"').replace('"]', '"'), "utf-8"),
        (BAKERY.replace("|", ";").replace("name-first", "Name First"), "utf-8"),
        (BAKERY.replace("applies_to", "Applies-To").replace("\n", "\r"), "utf-8"),
    ],
    ids=count(),
)
def test_load_classes_accepts_encoding_and_syntax_variants(load_toml, text, encoding):
    assert load_toml(text, encoding) == load_toml(BAKERY)


def test_load_classes_keeps_curly_quotes_in_strings(load_toml):
    assert load_toml('[classes.a]\ntitle = "\u201cA\u201d"').classes[0].title == "\u201cA\u201d"


KEYS = st.sampled_from([*ClassEntry.model_fields, "name", "labelling", "classes"])
VALUES = st.recursive(
    st.text(max_size=9) | st.sampled_from(["shop", "a=b", "#fff", "both", 2, -1.5, True]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.text(), inner, max_size=3)
    ),
    max_leaves=6,
)


def format_toml(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{format_toml(k)} = {format_toml(v)}" for k, v in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(VALUES | st.dictionaries(st.text(), st.dictionaries(KEYS, VALUES, max_size=2), max_size=2))
def test_any_file_loads_or_raises_one_line_error(load_toml, classes):
    try:
        assert all(
            use.prompts and use.title
            for use in load_toml(f"classes = {format_toml(classes)}").classes
        )
    except InputError as error:
        assert "\n" not in str(error)


def test_load_classes_rejects_unknown_name():
    with pytest.raises(InputError, match="urban, landuse16, function3"):
        load_classes("urbn")


def test_build_class_set_gives_equal_priors_and_disjoint_prompts():
    classes = build_class_set(["commercial", "hotel", "yurt"], "table").classes
    commercial, hotel, _ = classes
    assert "a shop front" in commercial.prompts
    assert not set(commercial.prompts) & set(hotel.prompts)
    assert [use.weight * len(use.prompts) for use in classes] == pytest.approx([1, 1, 1])


def test_group_is_explicit_or_inherited_if_unambiguous(load_toml):
    classes = load_toml(
        '[classes.Shop]\n[classes.clinic]\nlike = "hospital, educational"\n'
        '[classes.mixed]\nlike = "food, residential"\n[classes.hotel]\ngroup = "lodging"'
    )
    expected = {"Shop": "commercial", "clinic": "civic", "mixed": "mixed", "hotel": "lodging"}
    assert classes.groups == expected
