"""Lazy access to the tensors and the configuration in a SigLIP model directory."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from groundsight.errors import ModelError
from groundsight.models.base import Vectors

_CONFIG_DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "max_position_embeddings": 64,
}


class SiglipWeights:
    """Maps tensor names to float32 arrays. A missing or corrupt tensor raises ModelError."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "model.safetensors"
        self._config = json.loads((directory / "config.json").read_bytes())

    @property
    def _file(self) -> Any:
        """A new file handle per access, so that data that was read does not stay resident."""
        return safe_open(self._path, "np")

    def __getitem__(self, name: str) -> Vectors:
        try:
            return np.asarray(self._file.get_tensor(name), np.float32)
        except (SafetensorError, TypeError) as error:
            raise ModelError(
                f"The encoder in {self._path.parent} is corrupt or not a SigLIP model ({error}). "
                "Download it again."
            ) from error

    def read_rows(self, name: str, row_indices: list[int]) -> Vectors:
        """Read only these rows of the tensor `name`.

        The token table is half of the model's size.
        """
        table = self._file.get_slice(name)
        return np.concatenate([table[row : row + 1] for row in row_indices], dtype=np.float32)

    def count_parameters(self, tower: str) -> int:
        """Return the parameter count of the `vision` or `text` tower."""
        file = self._file
        names = [name for name in file.keys() if name.startswith(tower)]  # noqa: SIM118 - no dict
        return sum(math.prod(file.get_slice(name).get_shape()) for name in names)

    def get_config_value(self, tower: str, name: str) -> int:
        """Return the setting `name` of the `vision` or `text` tower, or SigLIP's default."""
        return int(self._config.get(f"{tower}_config", {}).get(name, _CONFIG_DEFAULTS[name]))
