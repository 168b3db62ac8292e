"""Fixed-resolution SigLIP and SigLIP 2: ONNX Runtime on a CPU, PyTorch on a GPU or in 16 bits."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from groundsight._progress import show_progress
from groundsight.extras import require_extra
from groundsight.io.atomic_write import write_atomically
from groundsight.io.cache import get_cache_directory
from groundsight.io.fingerprints import compute_digest
from groundsight.models.base import BatchRunner, Checkpoint, Vectors
from groundsight.models.runtime import create_onnx_runner, create_torch_runner
from groundsight.models.siglip.weights import SiglipWeights
from groundsight.options import Precision

_MAX_ONNX_FLOAT32_PARAMETERS = 500_000_000  # a serialized graph is limited to 2 GiB
_CPU_BATCH_SIZE = 2  # larger batches do not fit in the CPU cache


class SiglipCheckpoint(Checkpoint):
    """A SigLIP or SigLIP 2 model in the Hugging Face format. `Checkpoint` documents the members."""

    required_files = ("model.safetensors", "tokenizer.json")
    precision_revisions: ClassVar = {
        Precision.INT8: 2,
        Precision.FLOAT32: 1,
        Precision.FLOAT16: 1,
        Precision.BFLOAT16: 1,
    }

    @cached_property
    def _weights(self) -> SiglipWeights:
        return SiglipWeights(self.directory)

    @property
    def side_px(self) -> int:
        return self._weights.get_config_value("vision", "image_size")

    @cached_property
    def embedding_size(self) -> int:
        return len(self._weights["text_model.head.bias"])

    @cached_property
    def logit_scale(self) -> float:
        return float(np.exp(self._weights["logit_scale"]).item())

    @cached_property
    def checksum(self) -> str:
        names = "text_model.head.bias", "vision_model.head.probe"
        return compute_digest([self._weights[name].tolist() for name in names])

    def create_picture_runner(self, device: str, precision: str) -> BatchRunner:
        if precision == Precision.INT8:
            return self._create_int8_runner()
        fits_onnx = self._weights.count_parameters("vision") <= _MAX_ONNX_FLOAT32_PARAMETERS
        if precision == Precision.FLOAT32 and device == "cpu" and fits_onnx:
            from groundsight.models.siglip.onnx_export import build_vision_graph

            return create_onnx_runner(
                build_vision_graph(self._weights, int8=False), _CPU_BATCH_SIZE
            )
        return self._create_torch_runner(device, precision)

    def _create_int8_runner(self) -> BatchRunner:
        path = (
            get_cache_directory()
            / f"vision-{self.fingerprint}-int8-{self.precision_revisions[Precision.INT8]}.onnx"
        )
        if not path.exists():
            from groundsight.models.siglip.onnx_export import build_vision_graph

            with (
                show_progress("Quantizing the encoder (first use)"),
                write_atomically(path) as temporary_path,
            ):
                temporary_path.write_bytes(build_vision_graph(self._weights, int8=True))
        return create_onnx_runner(path, _CPU_BATCH_SIZE)

    def _create_torch_runner(self, device: str, precision: str) -> BatchRunner:
        require_extra("torch", f"This encoder in {precision}")
        import torch
        import transformers

        logging: Any = transformers.logging
        logging.set_verbosity_error()  # suppress the warning about unused text tower weights
        logging.disable_progress_bar()
        dtype = getattr(torch, precision)
        model: Any = transformers.SiglipVisionModel.from_pretrained(self.directory, dtype=dtype)
        model.to(device).eval()

        def forward(crops: torch.Tensor) -> Any:
            pixels = crops.permute(0, 3, 1, 2) / 127.5 - 1
            return model(pixel_values=pixels.to(dtype)).pooler_output

        return create_torch_runner(forward, device, self.side_px)

    def encode_texts(self, texts: Mapping[str, str]) -> Iterable[tuple[list[str], Vectors]]:
        from groundsight.models.siglip.onnx_export import build_text_graph
        from groundsight.models.siglip.tokenization import tokenize_texts

        token_count = self._weights.get_config_value("text", "max_position_embeddings")
        token_ids = tokenize_texts(self.directory / "tokenizer.json", texts.values(), token_count)
        tensor_name = "text_model.embeddings.token_embedding.weight"
        tokens = zip(
            texts, (self._weights.read_rows(tensor_name, ids) for ids in token_ids), strict=True
        )
        return create_onnx_runner(build_text_graph(self._weights), batch_size=4).map(tokens)
