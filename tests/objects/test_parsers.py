"""Property tests: for any input, the parsers return its content or raise InputError."""

from contextlib import suppress

import numpy as np
import osmium
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from osmium.osm.mutable import Node, Relation, Way

from groundsight.errors import InputError
from groundsight.objects import read_objects
from groundsight.objects.area import _parse_numbers, resolve_area
from groundsight.objects.osm import opl_parser, osmium_passes
from groundsight.objects.tags import parse_length_m

KEYS = ["name", "building", "building:levels"]
# Osmium misencodes Unicode plane 16, which is for private use.
texts = st.text(
    st.characters(codec="utf-8", min_codepoint=1, max_codepoint=0xFFFFF), max_size=9
) | st.text('%20,= @nwxyNM"\n-')
tags = st.dictionaries(st.sampled_from(KEYS) | texts, texts, max_size=3)
ids = st.integers(1, 9) | st.just(2**39)
locations = st.tuples(*(st.integers(-maximum * 10**7, maximum * 10**7) for maximum in (180, 90)))
members = st.lists(st.tuples(st.sampled_from("nwr"), ids, texts), max_size=4)


def write_osm_file(directory, nodes, ways, relations):
    with osmium.SimpleWriter(path := directory / "a.osm.pbf") as writer:
        for osm_id, (location, element_tags) in sorted(nodes.items()):
            writer.add(
                Node(id=osm_id, location=[axis / 1e7 for axis in location], tags=element_tags)
            )
        for osm_id, (refs, element_tags) in enumerate(ways, 1):
            writer.add(Way(id=osm_id, nodes=refs, tags=element_tags))
        for osm_id, (refs, element_tags) in enumerate(relations, 1):
            writer.add(Relation(id=osm_id, members=refs, tags=element_tags))
    return path


def assert_tags(rows, expected):
    actual = [{key: row[key] for key in KEYS if isinstance(row.get(key), str)} for row in rows]
    assert actual == [
        {key: tag_set[key].strip() for key in KEYS if tag_set.get(key, "").strip()}
        for tag_set in expected
    ]


@given(
    st.dictionaries(ids, st.tuples(locations, tags)),
    st.lists(st.tuples(st.lists(ids, max_size=5), tags), max_size=4),
    st.lists(st.tuples(members, tags), max_size=3),
)
@example({}, [([], {"name": "%20%", "": ""})], [])
@settings(max_examples=60)
def test_opl_parser_round_trips_osmium_output(tmp_path_factory, nodes, ways, relations):
    def check_opl(file):
        kinds = (osmium.osm.NODE, osmium.osm.RELATION)
        node_path, relation_path = file.index_nodes(
            *[(osmium.filter.EntityFilter(kind),) for kind in kinds]
        )
        for table, lon_lat in opl_parser.read_nodes(node_path, KEYS):
            assert np.round(lon_lat * 1e7).tolist() == [
                [*nodes[node_id][0]] for node_id in sorted(nodes)
            ]
            assert_tags(table.to_pylist(), [nodes[node_id][1] for node_id in sorted(nodes)])
        for table in opl_parser.read_relations(relation_path, KEYS):
            assert table["member ways"].to_pylist() == [
                sorted({ref for kind, ref, _ in refs if kind == "w"}) for refs, _ in relations
            ]
        for way_batch in opl_parser.read_ways(*file.extract_ways(()), KEYS, lambda batch: batch):
            assert way_batch.node_counts.tolist() == [len(refs) for refs, _ in ways]
            assert way_batch.complete_mask.tolist() == [set(refs) <= set(nodes) for refs, _ in ways]
            expected_coordinates = [
                [*nodes[ref][0]] for refs, _ in ways for ref in refs if ref in nodes
            ]
            assert (
                np.round(way_batch.lon_lat[~np.isnan(way_batch.lon_lat[:, 0])] * 1e7).tolist()
                == expected_coordinates
            )
            assert_tags(
                way_batch.table.to_dict("records"), [element_tags for _, element_tags in ways]
            )

    osmium_passes.process_osm_file(
        write_osm_file(tmp_path_factory.mktemp("opl"), nodes, ways, relations), check_opl
    )


@given(
    st.lists(
        locations | st.tuples(*[st.integers(0, 3).map(lambda n: n * 1000)] * 2),
        min_size=5,
        max_size=5,
    ),
    st.lists(
        st.tuples(st.lists(st.integers(1, 6), min_size=1, max_size=6), st.booleans()), max_size=4
    ),
    st.lists(st.lists(st.integers(1, 4), max_size=3), max_size=2),
)
@settings(max_examples=30)
def test_read_objects_returns_only_valid_polygons(tmp_path_factory, corners, ways, relations):
    house = {"building": "house", "type": "multipolygon"}
    path = write_osm_file(
        tmp_path_factory.mktemp("outlines"),
        {osm_id: (location, {"shop": "tea"}) for osm_id, location in enumerate(corners, 1)},
        [(refs + refs[:closed], house) for refs, closed in ways],
        [([("w", way, "") for way in refs], house) for refs in relations],
    )
    try:
        objects = read_objects(path)
    except InputError as error:
        assert "has no buildings or sites" in str(error)
    else:
        assert objects.is_valid.all()
        assert (objects.geom_type.str.endswith("Polygon") & ~objects.is_empty).all()


numerals = st.text("0123456789.,;-+eE ()'\"mft\N{MINUS SIGN}\N{ARABIC-INDIC DIGIT ONE}")


@given(numerals | st.text())
def test_parse_length_m_returns_float_for_any_text(text):
    assert isinstance(parse_length_m(text), float)


@given(st.lists(st.floats(allow_nan=False).map(str) | numerals, min_size=2, max_size=5))
def test_any_bbox_is_in_range_or_rejected(tokens):
    if _parse_numbers(text := ",".join(tokens).strip()):  # other text would be geocoded
        with suppress(InputError):
            assert (np.abs(resolve_area(text).bounds) <= [180, 90, 180, 90]).all()


@given(
    st.lists(
        st.sampled_from(["END", "1", "!2", "0 0", "1 0", "0 1", "2 2", "nan 1", "1e999 0", ""])
    )
)
@pytest.mark.filterwarnings("error")
def test_any_poly_file_has_area_or_is_rejected(tmp_path_factory, lines):
    (path := tmp_path_factory.mktemp("poly") / "a.poly").write_text("\n".join(["title", *lines]))
    with suppress(InputError):
        assert resolve_area(path).area > 0
