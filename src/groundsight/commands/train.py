"""The `train` command: from a workspace or a labelled table to a model directory."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from groundsight._typing import AnyPath
from groundsight.classification.head_training import (
    train_and_serialize_cnn,
    train_and_serialize_head,
)
from groundsight.commands.datasets import read_dataset
from groundsight.commands.inputs import list_argument_inputs
from groundsight.errors import InputError
from groundsight.extras import require_extra
from groundsight.models.encoder import open_encoder
from groundsight.models.runtime import choose_device
from groundsight.options import EncoderOptions, check_choice
from groundsight.summaries import TrainSummary
from groundsight.taxonomy import ClassesInput
from groundsight.training.dataset import require_trainable_ids
from groundsight.training.options import Method, TrainOptions, is_encoder_method
from groundsight.training.serialization import MODEL_CARD_FILE, MODEL_WEIGHTS_FILE, save_model
from groundsight.workspace import lock_directory
from groundsight.workspace.overwrite import OutputGuard

CHECKPOINT_DIRECTORY = "checkpoints"
_CHECKPOINT_NAME = re.compile(r"[0-9a-f]{24}([-.].*)?|\.partial-.*")


def run_train(
    data: AnyPath,
    output: AnyPath,
    method: str = Method.HEAD,
    classes: ClassesInput | None = None,
    options: TrainOptions | None = None,
    encoding: EncoderOptions | None = None,
    *,
    overwrite: bool = False,
) -> TrainSummary:
    """Train a model on all labelled objects and save it. An interrupted run resumes.

    Args:
        data: A workspace, or a table with `path` and `label` columns.
        output: The model directory.
        method: "head", or one of the papers' methods, which need the extra `torch`.
        classes: A built-in class set's name, a class file, or a class set. The default is the
            workspace's, or the table's labels.
        options: The seed, and the backbone and schedule of the papers' methods.
        encoding: The encoder, its precision and its device.
        overwrite: Replace files that `train` did not write, or that have changed since.

    Returns:
        The label counts, the head's cross-validation, and the paths of the model's files.

    Raises:
        InputError: There are too few labels, or `output` holds files that must not be replaced.
        ModelError: The encoder or a backbone cannot be loaded.
        WorkspaceError: `data` or `output` is in use by another run.
    """
    options, encoding = options or TrainOptions(), encoding or EncoderOptions()
    check_methods([method], options)
    if method == Method.ZERO_SHOT:
        raise InputError("zero-shot has nothing to train: `groundsight map` uses it as it is.")
    directory = resolve_output_directory(output)
    files = {"card": directory / MODEL_CARD_FILE, "weights": directory / MODEL_WEIGHTS_FILE}
    inputs = list_argument_inputs(data, classes, encoding.encoder)
    guard = OutputGuard("train", list(files.values()), inputs, overwrite=overwrite)
    dataset = read_dataset(data, classes, [method], encoding)
    dataset = dataset.select_objects(require_trainable_ids(dataset, data))
    with lock_output_directory(directory) as checkpoint_directory, guard.record_writes():
        if method == Method.HEAD:
            encoder, views = open_encoder(encoding), dataset.view_embeddings.views
            card, arrays = train_and_serialize_head(
                dataset, encoder, encoding.encoder, options.seed
            )
        else:
            device, views = select_training_device(encoding), dataset.views
            card, arrays = train_and_serialize_cnn(
                method, dataset, options, device, checkpoint_directory
            )
        save_model(directory, card, arrays)
        _remove_checkpoints(checkpoint_directory)
    fields = {"method", "labels", "cross_validation", "backbones"}
    summary = card.model_dump(mode="json", include=fields) | {
        "objects": len(dataset.objects),
        "views": len(views),
        "files": {name: str(path) for name, path in files.items()},
    }
    return cast("TrainSummary", summary)


def check_methods(methods: Sequence[str], options: TrainOptions) -> None:
    """Raise InputError for an unknown method or backbone, or for options that no method uses."""
    for method in methods:
        check_choice(method, Method)
    cnn_methods = [method for method in methods if not is_encoder_method(method)]
    if not cnn_methods and options != TrainOptions(seed=options.seed):
        raise InputError(
            "--backbone, --epochs and the like are settings of the papers' networks: "
            "name one with --method, or leave them out."
        )
    for method in cnn_methods:
        require_extra("torch", f"The method {method}")
        from groundsight.baselines.cnn import create_backbones

        create_backbones(method, options, "cpu")


def select_training_device(encoding: EncoderOptions) -> str:
    """Return the device for the papers' networks, which the encoder's precision does not limit."""
    return choose_device(EncoderOptions(device=encoding.device))


def resolve_output_directory(output: AnyPath) -> Path:
    """Return the absolute path of `output`. Raise InputError if it is a file."""
    directory = Path(output).expanduser().absolute()
    if directory.is_file():
        raise InputError(f"`output` (-o) {directory} is a file: give a directory.")
    return directory


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[Path]:
    """Create and lock `directory`, and yield the path of its checkpoint directory."""
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory):
        yield directory / CHECKPOINT_DIRECTORY


def _remove_checkpoints(directory: Path) -> None:
    """Delete the entries that are named by a training key. Other files are the user's."""
    for path in directory.glob("*"):
        if _CHECKPOINT_NAME.fullmatch(path.name):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    with suppress(OSError):
        directory.rmdir()
