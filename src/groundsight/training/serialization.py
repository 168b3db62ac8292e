"""Model directories: a JSON model card and safetensors weights. Neither file can contain code."""

import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from groundsight.errors import ModelError
from groundsight.extras import require_extra
from groundsight.io.atomic_write import write_atomically
from groundsight.io.fingerprints import compute_digest, compute_file_checksum
from groundsight.models.encoder import Encoder
from groundsight.taxonomy import ClassSet
from groundsight.training.options import Method, is_encoder_method

FORMAT_VERSION = 1
MODEL_CARD_FILE = "model.json"
MODEL_WEIGHTS_FILE = "model.safetensors"
_FORMAT_NAME = "groundsight-model"

type NamedArrays = dict[str, NDArray[Any]]


class BackboneCard(BaseModel):
    """The stored fields of a `Backbone`."""

    name: str
    side_px: int
    pretrained: bool
    seed: int
    tuned: bool


class ModelCard(BaseModel):
    """The contents of model.json. The field names are part of the file format."""

    format: str = _FORMAT_NAME
    version: int = FORMAT_VERSION
    method: Method
    classes: ClassSet
    labels: dict[str, int]  # number of training objects per class
    encoder: str | None = None  # head only: the encoder's name or directory
    encoder_checksum: str | None = None  # head only: `Checkpoint.checksum`
    cross_validation: dict[str, Any] | None = None  # head only
    backbones: list[BackboneCard] = []  # CNN baselines only
    settings: dict[str, Any] = {}
    weights_sha256: str = ""
    trained_on: dict[str, int] = {}  # object key -> cross-validation fold


def compute_object_keys(objects: pd.DataFrame) -> list[str]:
    """Return a digest of each object's id and rounded position.

    An id alone is ambiguous: the footprints of two cities may both be numbered from 1.
    """
    rows = objects[["lon", "lat"]].round(3).itertuples()
    return [compute_digest(list(row)) for row in rows]


def save_model(directory: Path, card: ModelCard, arrays: NamedArrays) -> None:
    """Write the weights and `card`, with the weights' checksum added, to `directory`."""
    with write_atomically(directory / MODEL_WEIGHTS_FILE) as temporary_path:
        save_file(arrays, temporary_path)
        card = card.model_copy(update={"weights_sha256": compute_file_checksum(temporary_path)})
        card_path = temporary_path.with_name(MODEL_CARD_FILE)
        card_path.write_text(card.model_dump_json(indent=1), encoding="utf-8")
        shutil.copymode(card_path, temporary_path)  # safetensors sets owner-only permissions


def read_model_card(directory: Path) -> ModelCard:
    """Return the model card in `directory`.

    Raise ModelError if it is missing, corrupt or of a newer format. A CNN model also requires the
    `torch` extra.
    """
    try:
        document = json.loads((directory / MODEL_CARD_FILE).read_bytes())
        is_model = document["format"] == _FORMAT_NAME
        if is_model and document["version"] > FORMAT_VERSION:
            raise ModelError(
                f"The model in {directory} has format version {document['version']}, "
                f"which is newer than {FORMAT_VERSION}. Upgrade groundsight."
            )
        card = ModelCard.model_validate(document) if is_model else None
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        card = None
    if card is None:
        raise ModelError(
            f"{directory} holds no model: {MODEL_CARD_FILE} is missing or corrupt. "
            "Pass a directory written by `groundsight train`."
        )
    if not is_encoder_method(card.method):
        require_extra("torch", f"The {card.method} model in {directory}")
    return card


def read_model_arrays(directory: Path, card: ModelCard) -> NamedArrays:
    """Return the weights in `directory`. Raise ModelError unless their checksum matches `card`."""
    try:
        if compute_file_checksum(directory / MODEL_WEIGHTS_FILE) == card.weights_sha256:
            return load_file(directory / MODEL_WEIGHTS_FILE)
    except OSError, SafetensorError:
        pass
    raise ModelError(
        f"{directory / MODEL_WEIGHTS_FILE} is missing or does not match the checksum in "
        f"{MODEL_CARD_FILE}. Copy the model again, or retrain it."
    )


def check_model_compatibility(
    directory: Path, card: ModelCard, classes: ClassSet, encoder: Encoder
) -> None:
    """Raise ModelError if the model was trained with other class names or another encoder."""
    if set(card.classes.names) != set(classes.names):
        raise ModelError(
            f"The model in {directory} has the classes {', '.join(card.classes.names)}, which "
            f"differ from `classes` (`--classes`) {classes.name}. Omit it, or retrain the model."
        )
    if card.encoder_checksum not in (None, encoder.checkpoint.checksum):
        raise ModelError(
            f"The model in {directory} was trained with another encoder. "
            f"Set `encoder` (`--encoder`) to {card.encoder}."
        )
