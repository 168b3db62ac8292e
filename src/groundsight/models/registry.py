"""The registry of encoder families, and checkpoint lookup on disk or on the Hugging Face Hub."""

import json
from collections.abc import Sequence
from pathlib import Path

from groundsight.errors import ModelError
from groundsight.io.cache import compute_content_fingerprint
from groundsight.io.fingerprints import compute_digest
from groundsight.models.base import Checkpoint
from groundsight.models.revisions import PINNED_REVISIONS
from groundsight.models.siglip.checkpoint import SiglipCheckpoint

# Keyed by `model_type` in the model's config.json.
ENCODER_FAMILIES: dict[str, type[Checkpoint]] = {
    "siglip": SiglipCheckpoint,
}

_CONFIG_FILE = "config.json"


def find_checkpoint(name_or_directory: str) -> Checkpoint:
    """Return the checkpoint in a local directory or the hub cache, downloading it if necessary.

    Raise ModelError if it is unavailable, incomplete or of an unregistered family.
    """
    is_local = Path(name_or_directory).expanduser().is_dir()
    resolve_directory = _resolve_local_directory if is_local else _resolve_hub_directory
    family = _read_encoder_family(
        name_or_directory, resolve_directory(name_or_directory, [_CONFIG_FILE])
    )
    files = [_CONFIG_FILE, *family.required_files]
    directory = resolve_directory(name_or_directory, files)
    if is_local:
        return family(directory, compute_content_fingerprint([directory / file for file in files]))
    # The name of a hub snapshot directory is its commit hash.
    return family(directory, compute_digest([name_or_directory, directory.name]))


def _read_encoder_family(name: str, directory: Path) -> type[Checkpoint]:
    try:
        return ENCODER_FAMILIES[json.loads((directory / _CONFIG_FILE).read_bytes())["model_type"]]
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(
            f"`encoder` (`--encoder`) '{name}' has a corrupt or unsupported {_CONFIG_FILE}. "
            f"Use a model with model_type {' or '.join(ENCODER_FAMILIES)}."
        ) from error


def _resolve_local_directory(name: str, files: Sequence[str]) -> Path:
    directory = Path(name).expanduser()
    if missing := [file for file in files if not (directory / file).is_file()]:
        raise ModelError(
            f"`encoder` (`--encoder`) {directory} lacks {', '.join(missing)}. "
            "Pass a complete model directory."
        )
    return directory


def _resolve_hub_directory(name: str, files: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    revision = PINNED_REVISIONS.get(name)
    try:
        cached = [try_to_load_from_cache(name, file, revision=revision) for file in files]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        directory = Path(snapshot_download(name, revision=revision, allow_patterns=list(files)))
        for file in files:  # offline, snapshot_download can return an incomplete snapshot
            (directory / file).stat()
    except Exception as error:  # huggingface_hub's exceptions have no common base class
        raise ModelError(
            f"Cannot load `encoder` (`--encoder`) '{name}' ({type(error).__name__}). "
            "Check the name and the network connection, or pass a local model directory."
        ) from error
    return directory
