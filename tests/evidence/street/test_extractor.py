"""View acceptance, with a fake encoder that embeds a crop as its mean colour."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support.scene_factories import make_objects, make_pictures

import groundsight as gs
from groundsight.evidence.street.extractor import select_and_encode_views
from groundsight.evidence.street.occlusion import OcclusionClassifier
from groundsight.evidence.street.view_embedder import EmbeddingStorage
from groundsight.geometry.view_selection import build_candidate_views
from groundsight.models.encoder import normalize_rows
from groundsight.models.vector_store import open_vector_store
from groundsight.schemas import normalize_objects, select_usable_pictures

HOUSE, HEDGE, ROOM = (255, 0, 0), (0, 255, 0), (0, 0, 255)
COLOURS_BY_PROMPT_SUFFIX = {"of a house.": HOUSE, "of a hedge.": HEDGE, "of a living room.": ROOM}


class ColourEncoder:
    fingerprint = "colours"
    checkpoint = SimpleNamespace(side_px=16, embedding_size=3, logit_scale=50.0)

    def encode(self, crops):
        return (([key], normalize_rows(crop.mean(axis=(0, 1))[None])) for key, crop in crops)

    def encode_texts(self, texts):
        colours = [
            [colour for suffix, colour in COLOURS_BY_PROMPT_SUFFIX.items() if text.endswith(suffix)]
            for text in texts
        ]
        return np.array([matches[0] if matches else (0, 0, 0) for matches in colours]) / 255


@pytest.fixture
def encode_scene(tmp_path):
    """Return a function that gives [picture_id, object_id, is_accepted] per encoded view."""

    def encode(shapes, colours_by_position, sites=(), **camera):
        paths = [str(tmp_path / f"{index}.png") for index in range(len(colours_by_position))]
        for path, colour in zip(paths, colours_by_position.values(), strict=True):
            Image.new("RGB", (400, 300), colour).save(path)
        objects = normalize_objects(make_objects(shapes, sites=sites))
        pictures = select_usable_pictures(
            make_pictures(list(colours_by_position), path=paths, **camera)
        )
        with open_vector_store(None) as store:
            views = build_candidate_views(gs.link(objects, pictures), objects, pictures)
            encoder = ColourEncoder()
            result = select_and_encode_views(
                views, views, encoder, OcclusionClassifier(encoder), EmbeddingStorage(store), 1
            )
        return result.views[["picture_id", "object_id", "counts"]].to_numpy().tolist()

    return encode


def test_occluded_view_is_replaced_by_only_the_next_one(encode_scene):
    colours_by_position = {(0, 0): HEDGE, (0, -10): HOUSE, (0, -20): HOUSE}
    assert encode_scene({"a": (-6, 15, 6, 25)}, colours_by_position) == [
        ["p0", "a", False],
        ["p1", "a", True],
    ]


def test_vegetation_occludes_a_building_but_not_a_park(encode_scene):
    shapes = {"a": (-12, 15, -2, 25), "park": (2, 15, 12, 25)}
    assert encode_scene(shapes, {(0, 0): HEDGE}, ["park"]) == [
        ["p0", "a", False],
        ["p0", "park", True],
    ]


@pytest.mark.parametrize(("colour", "expected_id"), [(ROOM, "enclosing"), (HOUSE, "opposite")])
def test_camera_just_inside_a_footprint_is_resolved_by_content(encode_scene, colour, expected_id):
    shapes = {"enclosing": (-9, -20, 9, 2), "opposite": (-5, 15, 5, 25)}
    assert encode_scene(shapes, {(0, 0): colour}) == [["p0", expected_id, True]]


def test_indoor_picture_is_always_accepted(encode_scene):
    assert encode_scene({"enclosing": (-9, -20, 9, 2)}, {(0, 0): HEDGE}, indoor=True) == [
        ["p0", "enclosing", True]
    ]
