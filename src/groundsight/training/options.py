"""Classification methods and training options. The CLI imports this, so keep its imports light."""

from dataclasses import dataclass
from enum import StrEnum

from groundsight.options import check_range

FOLD_COUNT = 5
VGG16 = "vgg16.tv_in1k"


class Method(StrEnum):
    """A classification method: the linear head, zero-shot, or one of the CNN baselines."""

    HEAD = "head"
    ZERO_SHOT = "zero-shot"
    VIS_CNN_MAX = "vis-cnn-max"
    VIS_CNN_AVG = "vis-cnn-avg"
    CNN_MV = "cnn-mv"
    CNN_AVG = "cnn-avg"
    TWO_STEP = "two-step"
    ENSEMBLE = "ensemble"


class Split(StrEnum):
    """How cross-validation assigns objects to folds: by spatial block or individually."""

    SPATIAL = "spatial"
    RANDOM = "random"


def is_encoder_method(method: str) -> bool:
    """Return whether `method` uses the image-text encoder's embeddings rather than a CNN."""
    return method in (Method.HEAD, Method.ZERO_SHOT)


@dataclass(frozen=True)
class TrainOptions:
    """Training hyperparameters. All except `seed` apply only to the CNN baselines.

    Attributes:
        backbones: timm model names; more than one only for "ensemble". Empty selects VGG16, or the
            paper's six networks for "ensemble".
        epochs: Epochs per training step. None selects 50, or 16 for "two-step" and "ensemble".
        learning_rate: Initial learning rate. None selects 0.001, or 0.0001 for "two-step" and
            "ensemble", whose second step uses a tenth of it.
        batch_size: Objects per optimizer step, or views for methods that train on single views.
            None selects 4, or 32 for "two-step" and "ensemble".
        momentum: SGD momentum. Ignored by "two-step" and "ensemble", which use Adam.
        decay_epochs: Epochs between tenfold learning rate reductions. Ignored by "two-step" and
            "ensemble".
        input_px: Side length of the input crops in pixels. None selects the backbone's native size.
        pretrained: Whether to start from pretrained weights instead of random ones.
        seed: Seed for splits, shuffling and weight initialization.

    Raises:
        InputError: A numeric value is outside its allowed range.
    """

    backbones: tuple[str, ...] = ()
    epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    momentum: float = 0.9
    decay_epochs: int = 10
    input_px: int | None = None
    pretrained: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {
            "epochs": (self.epochs, 1, 10_000),
            "learning_rate": (self.learning_rate, 1e-9, 10),
            "batch_size": (self.batch_size, 1, 100_000),
            "momentum": (self.momentum, 0, 0.999),
            "decay_epochs": (self.decay_epochs, 1, 10_000),
            "input_px": (self.input_px, 32, 2048),
            "seed": (self.seed, 0, 2**32 - 1),
        }
        for parameter, (value, minimum, maximum) in limits.items():
            if value is not None:
                check_range(parameter, value, minimum, maximum)
