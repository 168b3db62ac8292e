"""Adding an encoder family takes one class and one registry entry."""

import json
from typing import ClassVar

import numpy as np
import pytest

import groundsight as gs
from groundsight.models.base import BatchRunner, Checkpoint
from groundsight.models.registry import ENCODER_FAMILIES


class MeanColourCheckpoint(Checkpoint):
    """Embeds a picture as its mean colour. Only texts that contain "house" are similar to it."""

    required_files = ()
    precision_revisions: ClassVar = {"float32": 1}
    side_px, embedding_size, logit_scale, checksum = 16, 3, 100.0, "colours"

    def create_picture_runner(self, device, precision):
        return BatchRunner(lambda crops: crops.mean(axis=(1, 2)), batch_size=8, concurrency=1)

    def encode_texts(self, texts):
        for key, text in texts.items():
            yield [key], np.array([[1.0, 1, 1] if "house" in text else [1.0, -1, 0]])


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GROUNDSIGHT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "colours"}))
    return tmp_path


def test_registered_family_produces_map(model_directory, town, monkeypatch):
    monkeypatch.setitem(ENCODER_FAMILIES, "colours", MeanColourCheckpoint)
    objects, pictures = gs.read_objects(town.osm_path), gs.read_pictures(town.photo_directory)
    uses = gs.map_uses(objects, pictures.head(6), encoder=model_directory)
    assert uses["use"].mode().tolist() == ["residential"]
    assert gs.embed(pictures["path"].dropna().head(2), encoder=model_directory).shape == (2, 3)
    with pytest.raises(gs.InputError, match=r"must be one of float32 .* got int8"):
        gs.embed([], "int8", encoder=model_directory)


def test_unregistered_family_is_rejected(model_directory):
    with pytest.raises(gs.ModelError, match="model_type siglip"):
        gs.embed([], encoder=model_directory)
