"""Device selection, and batch runners for ONNX Runtime and PyTorch."""

import logging
import platform
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from groundsight._concurrency import count_usable_cores
from groundsight.errors import InputError
from groundsight.extras import format_install_hint, has_extra
from groundsight.models.base import BatchRunner, Pixels, Vectors
from groundsight.options import EncoderOptions, Precision

if TYPE_CHECKING:
    from torch import Tensor

logger = logging.getLogger(__name__)

_DEFAULT_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 128
# input pixels per GB of GPU memory that the largest baseline CNN can train on
_PIXELS_PER_GB = 4 * 224**2


def choose_device(options: EncoderOptions) -> str:
    """Return `options.device`, with "auto" resolved to the fastest device for the precision.

    Raise InputError if the device is unavailable or does not support the precision.
    """
    device, is_int8 = options.device, options.precision == Precision.INT8
    options.check_extras()
    if device == "auto":
        return "cpu" if is_int8 else _detect_best_device()
    if device != "cpu":
        _check_device(device)
        if is_int8:
            raise InputError(
                f"`precision` (`--precision`) int8 runs on the CPU only, but `device` (`--device`) "
                f"is '{device}'. Omit one of them."
            )
    return device


def select_fastest_precision(device: str) -> Precision:
    """Return int8 for the CPU, bfloat16 for a GPU with native support, and otherwise float16."""
    if device == "cpu":
        return Precision.INT8
    import torch

    # GPUs below compute capability 8.0 emulate bfloat16, which is slow.
    has_native_bfloat16 = is_cuda(device) and torch.cuda.get_device_capability(device) >= (8, 0)
    return Precision.BFLOAT16 if has_native_bfloat16 else Precision.FLOAT16


def is_cuda(device: str) -> bool:
    """Return whether `device` names a CUDA device."""
    return device.startswith("cuda")


def compute_view_batch_size(device: str, side_px: int) -> int:
    """Return a batch size for crops of `side_px` that saturates `device` and fits its memory."""
    if not is_cuda(device):
        return _DEFAULT_BATCH_SIZE
    import torch

    memory_gb = torch.cuda.get_device_properties(device).total_memory / 1e9
    return int(np.clip(memory_gb * _PIXELS_PER_GB // side_px**2, 1, _MAX_BATCH_SIZE))


def _detect_best_device() -> str:
    is_apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if not (is_apple_silicon or shutil.which("nvidia-smi")):
        return "cpu"  # avoids importing torch, which takes seconds
    if not has_extra("torch"):
        _log_unused_gpu()
        return "cpu"
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return accelerator.type if accelerator else "cpu"


@cache
def _log_unused_gpu() -> None:
    logger.warning("Using the CPU. To use this machine's GPU, %s.", format_install_hint("torch"))


def _check_device(device: str) -> None:
    import torch

    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"`device` (`--device`) '{device}' is not available. Use auto or cpu."
        ) from error


def create_onnx_runner(model: Path | bytes, batch_size: int) -> BatchRunner:
    """Return a CPU runner for an ONNX model, given as a file or as bytes.

    It runs one single-threaded batch per core, so no core waits for another or for image decoding.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return BatchRunner(
        lambda batch: session.run(None, {"input": batch})[0], batch_size, count_usable_cores()
    )


def create_torch_runner(
    forward: Callable[[Tensor], Tensor], device: str, side_px: int
) -> BatchRunner:
    """Return a runner that calls `forward` on uint8 crops of `side_px` on `device`.

    uint8 needs a quarter of the transfer volume of float32. On CUDA, batches alternate between two
    streams, so that one is copied while the other is computed.
    """
    import torch

    streams: list[Any] = [None]
    if is_cuda(device):
        torch.cuda.synchronize(device)  # new streams do not wait for the copy of the weights
        create_stream: Any = torch.cuda.Stream
        streams = [create_stream(device), create_stream(device)]
    stream_cycle = cycle(streams)

    def run_batch(batch: Pixels) -> Vectors:
        stream_context = torch.cuda.stream(next(stream_cycle)) if is_cuda(device) else nullcontext()
        with stream_context, torch.inference_mode():
            return np.asarray(
                forward(copy_to_device(pin_host_tensor(batch, device), device)).float().cpu()
            )

    return BatchRunner(run_batch, compute_view_batch_size(device, side_px), len(streams))


def pin_host_tensor(array: NDArray[Any], device: str) -> Tensor:
    """Return `array` as a host tensor, in pinned memory if `device` is a CUDA device."""
    import torch

    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if is_cuda(device) else tensor


def copy_to_device(tensor: Tensor, device: str) -> Tensor:
    """Return `tensor` on `device`. A copy from pinned memory to CUDA is asynchronous."""
    return tensor.to(device, non_blocking=is_cuda(device))
