"""Fixtures for training tests: solid-colour pictures, their label table and the tiny encoder."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import groundsight as gs

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


@pytest.fixture(scope="session")
def tiny_cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def encoding(tiny_encoder, tiny_cache_directory, monkeypatch):
    """Return options for the tiny encoder, and point GROUNDSIGHT_CACHE at a separate directory."""
    monkeypatch.setenv("GROUNDSIGHT_CACHE", str(tiny_cache_directory))
    return gs.EncoderOptions(str(tiny_encoder))


@pytest.fixture(scope="session")
def colour_rows(tmp_path_factory):
    """Return the views of 30 objects in 3 colours.

    Each object is in its own spatial block, and every third has two views.
    """
    directory, rng, rows = tmp_path_factory.mktemp("colours"), np.random.default_rng(0), []
    for index in range(30):
        label = list(COLOURS)[index // 10]
        for view_index in range(1 + (index % 3 == 0)):
            path = directory / f"{index}-{view_index}.png"
            pixels = rng.normal(COLOURS[label], 12, (40, 48, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
            rows.append((str(path), label, f"o{index:02}", 10 + index / 50, 50.005))
    return pd.DataFrame(rows, columns=["path", "label", "object_id", "lon", "lat"])


@pytest.fixture
def write_table(tmp_path, colour_rows, encoding):
    """Return a function that writes `rows` as a CSV file and returns its path."""

    def write_csv(rows=colour_rows, name="labels.csv"):
        rows.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_csv
