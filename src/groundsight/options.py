"""Option classes with their defaults and validation. Has no slow imports."""

import os
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from groundsight.errors import InputError
from groundsight.extras import require_extra

DEFAULT_CLASSES = "urban"
DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
DEFAULT_DETECTOR = "google/owlvit-base-patch32"
ZERO_SHOT = "zero-shot"
MAX_RANGE_M = 2000


class Rule(StrEnum):
    """The rule that links pictures to objects."""

    VISIBLE = "visible"
    LINE_OF_SIGHT = "line-of-sight"
    FACADE = "facade"


class Precision(StrEnum):
    """The numeric type in which the encoder runs."""

    AUTO = "auto"
    INT8 = "int8"
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"


def check_choice(value: str, choices: type[StrEnum], parameter: str | None = None) -> None:
    """Raise InputError unless `value` is a member of `choices`.

    `parameter` names the Python parameter, if it is not the name of `choices` in lower case.
    """
    if value not in list(choices):
        parameter = parameter or choices.__name__.lower()
        raise InputError(
            f"`{parameter}` (`--{parameter.replace('_', '-')}`) must be one of "
            f"{', '.join(choices)}, got '{value}'."
        )


def check_range(
    parameter: str, value: float, minimum: float, maximum: float, option: str | None = None
) -> None:
    """Raise InputError unless `minimum <= value <= maximum`.

    `option` is the CLI spelling of `parameter`, if it is not the same name with hyphens.
    """
    if not minimum <= value <= maximum:
        option = option or f"--{parameter.replace('_', '-')}"
        raise InputError(
            f"`{parameter}` (`{option}`) must be between {minimum:g} and {maximum:g}, "
            f"got {value:g}."
        )


def create_type_error(parameter: str, value: object, expected: str) -> InputError:
    """Return the error for a `value` of `parameter` whose type is not the `expected` one."""
    return InputError(f"`{parameter}` must be {expected}, got {type(value).__name__}.")


def resolve_model_path(name_or_directory: str) -> str:
    """Return a model directory's absolute path, or a Hugging Face model name unchanged."""
    directory = Path(name_or_directory).expanduser()
    return str(directory.absolute()) if directory.is_dir() else name_or_directory


def resolve_figure_path(figure: str | os.PathLike[str]) -> Path:
    """Return the coverage figure's absolute path. Raises InputError unless it ends in .png."""
    path = Path(figure).expanduser().absolute()
    if path.suffix.lower() != ".png":
        raise InputError(f"`figure` (`--figure`) must end with .png, got '{path.name}'.")
    return path


@dataclass(frozen=True)
class FootprintOptions:
    """Options for reading a user's footprint file. None infers the value from the file.

    Attributes:
        layer: The layer to read from a file with several.
        id_column: The column of unique object ids.
        label_column: The column of known class labels.
        crs: The CRS of the coordinates, such as "EPSG:2154"; overrides the file's.
        levels_column: The column with the number of levels above ground.
        height_column: The column with the height, in metres unless a value names its unit.
    """

    layer: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    crs: str | None = None
    levels_column: str | None = None
    height_column: str | None = None


@dataclass(frozen=True)
class LinkOptions:
    """Options for linking pictures to the objects that they show.

    Attributes:
        rule: "visible", "line-of-sight" or "facade"; see docs/method.md.
        range_m: The maximum camera distance in metres, from 1 to 2000. None uses the rule's
            default: 200, 250 or 12.

    Raises:
        InputError: `rule` is unknown or `range_m` is out of range.
    """

    rule: str = Rule.VISIBLE
    range_m: float | None = None

    def __post_init__(self) -> None:
        check_choice(self.rule, Rule)
        check_range("range_m", self.effective_range_m, 1, MAX_RANGE_M)

    @property
    def effective_range_m(self) -> float:
        """`range_m` if it is set, else the default of the rule."""
        defaults_m = {Rule.VISIBLE: 200.0, Rule.LINE_OF_SIGHT: 250.0, Rule.FACADE: 12.0}
        return defaults_m[Rule(self.rule)] if self.range_m is None else self.range_m


@dataclass(frozen=True)
class EncoderOptions:
    """Options for the model that embeds images and prompts.

    Attributes:
        encoder: A Hugging Face model name or a model directory.
        precision: "auto", "int8", "float32", "float16" or "bfloat16". The last two need the extra
            `torch`.
        device: "auto", "cpu", or a PyTorch device such as "cuda", which needs the extra `torch`.

    Raises:
        InputError: `precision` is unknown.
    """

    encoder: str = DEFAULT_ENCODER
    precision: str = Precision.AUTO
    device: str = "auto"

    def __post_init__(self) -> None:
        check_choice(self.precision, Precision)

    def check_extras(self) -> None:
        """Raise InputError if `device` or `precision` needs the missing extra `torch`."""
        if self.device not in ("auto", "cpu"):
            require_extra("torch", f"`--device {self.device}`")
        if self.precision in (Precision.FLOAT16, Precision.BFLOAT16):
            require_extra("torch", f"`--precision {self.precision}`")

    def resolve_paths(self) -> EncoderOptions:
        """Return a copy with an absolute model path, for processes in another working directory."""
        return replace(self, encoder=resolve_model_path(self.encoder))


@dataclass(frozen=True)
class ClassifyOptions:
    """Options for classifying objects.

    Attributes:
        min_confidence: The confidence, from 0 to 1, below which an object is marked uncertain.
        max_views: The maximum number of views used per object, from 1 to 1000.
        model: The directory of a trained model, or "zero-shot". None trains a linear head on the
            map's labels if that improves on zero-shot classification.

    Raises:
        InputError: `min_confidence` or `max_views` is out of range.
    """

    min_confidence: float = 0.5
    max_views: int = 3
    model: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_range("min_confidence", self.min_confidence, 0, 1)
        check_range("max_views", self.max_views, 1, 1000)

    @property
    def model_directory(self) -> Path | None:
        """The absolute path of the trained model, or None if `model` names none."""
        if self.model is None or self.model == ZERO_SHOT:
            return None
        return Path(self.model).expanduser().absolute()
