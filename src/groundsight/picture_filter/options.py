"""Options of the picture filter, with defaults and validation. Imports no heavy dependency."""

from dataclasses import dataclass
from enum import StrEnum

from groundsight.extras import require_extra
from groundsight.options import DEFAULT_DETECTOR, MAX_RANGE_M, check_choice, check_range


class Preset(StrEnum):
    """A set of default thresholds and a step order."""

    DEFAULT = "default"
    PAPER = "paper"


class Step(StrEnum):
    """The filter's steps, in the order of Hoffmann et al. (the paper)."""

    SIMILARITY = "similarity"
    DETECTOR = "detector"
    POSITION = "position"
    HEADING = "heading"
    SIGHT = "line-of-sight"


class SimilarityMeasure(StrEnum):
    """The method that scores a picture's similarity to pictures of buildings."""

    PROMPTS = "prompts"
    SEEDS = "seeds"
    VGG16 = "vgg16"


# PROMPTS and SEEDS come from `python -m benchmarks.filter_content --tune`. VGG16, `_MIN_SCORE` and
# `_MIN_SIZE` are the paper's values.
_MIN_SIMILARITY = {
    SimilarityMeasure.PROMPTS: 0.05,
    SimilarityMeasure.SEEDS: 0.6,
    SimilarityMeasure.VGG16: 0.70,
}
_CONCLUSIVE_PROMPT_SCORE = 0.95
_MIN_SCORE = 0.3
_MIN_SIZE = 0.2


@dataclass(frozen=True)
class FilterThresholds:
    """Effective thresholds: minimum similarity, and the minimum score and size of a box."""

    similarity: float
    sure: float | None  # prompt score at or above which the detector is skipped
    score: float
    size: float


@dataclass(frozen=True)
class FilterOptions:
    """Options of the picture filter. A threshold of None takes the preset's value.

    Attributes:
        preset: `default` runs the cheapest steps first. `paper` uses the step order and thresholds
            of Hoffmann et al., and compares seeds by VGG16 features.
        seeds: Directory of street-level pictures, or a workspace, to measure similarity to. If
            None, similarity is measured with text prompts.
        min_similarity: Minimum similarity, 0 to 1. Defaults to 0.05 for prompts, 0.6 for seeds and
            0.7 for VGG16.
        sure: Prompt score, 0 to 1, at or above which the detector is skipped. Defaults to 0.95, but
            with the `paper` preset, `min_score` or `min_size` to never skipping it.
        min_score: Minimum detector score of a building's box, 0 to 1. Defaults to 0.3.
        min_size: Minimum area of that box as a fraction of the image. Defaults to 0.2.
        max_distance_m: Maximum distance to the building along the line of sight, in metres.
        labelled_only: Keep only pictures whose building has a label.
        skip: Steps to omit: `similarity`, `detector`, `position`, `heading`, `line-of-sight`.
        detector: OWL-ViT model, as a Hugging Face name or a local directory.

    Raises:
        InputError: If `preset` or a step is unknown, or a number is out of range.
    """

    preset: str = Preset.DEFAULT
    seeds: str | None = None
    min_similarity: float | None = None
    sure: float | None = None
    min_score: float | None = None
    min_size: float | None = None
    max_distance_m: float = 250.0
    labelled_only: bool = False
    skip: tuple[str, ...] = ()
    detector: str = DEFAULT_DETECTOR

    def __post_init__(self) -> None:
        check_choice(self.preset, Preset)
        for step in self.skip:
            check_choice(step, Step, "skip")
        check_range("max_distance_m", self.max_distance_m, 1, MAX_RANGE_M, "--max-distance")
        for parameter, value in {
            "min_similarity": self.min_similarity,
            "sure": self.sure,
            "min_score": self.min_score,
            "min_size": self.min_size,
        }.items():
            check_range(parameter, value or 0, 0, 1)

    @property
    def measure(self) -> SimilarityMeasure:
        """The similarity measure that `seeds` and `preset` select."""
        if self.seeds is None:
            return SimilarityMeasure.PROMPTS
        return SimilarityMeasure.VGG16 if self.preset == Preset.PAPER else SimilarityMeasure.SEEDS

    @property
    def thresholds(self) -> FilterThresholds:
        """The effective thresholds, with defaults applied."""
        # An explicit detector threshold must apply to every picture, so the detector is not
        # skipped.
        detect_all = self.preset == Preset.PAPER or {self.min_score, self.min_size} != {None}
        return FilterThresholds(
            _MIN_SIMILARITY[self.measure] if self.min_similarity is None else self.min_similarity,
            _CONCLUSIVE_PROMPT_SCORE if self.sure is None and not detect_all else self.sure,
            _MIN_SCORE if self.min_score is None else self.min_score,
            _MIN_SIZE if self.min_size is None else self.min_size,
        )

    def check_extras(self) -> None:
        """Raise InputError if a step that is not skipped needs the missing extra `torch`."""
        if Step.DETECTOR not in self.skip:
            alternative = "use `groundsight filter --skip detector` or `map --no-filter`"
            require_extra("torch", "The filter's detector", alternative)
        if self.measure == SimilarityMeasure.VGG16 and Step.SIMILARITY not in self.skip:
            require_extra("torch", "The VGG16 similarity of `--preset paper`")

    def describe(self) -> str:
        """Return a one-line description of the preset and thresholds, for the summary."""
        thresholds = self.thresholds
        similarity = {
            SimilarityMeasure.PROMPTS: "text prompts, no seeds",
            SimilarityMeasure.SEEDS: "seeds",
            SimilarityMeasure.VGG16: "seeds, VGG16 penultimate features",
        }[self.measure]
        condition = (
            "" if thresholds.sure is None else f" if the prompt score is below {thresholds.sure:g}"
        )
        descriptions = {
            Step.SIMILARITY: f"similarity >= {thresholds.similarity:g} ({similarity})",
            Step.DETECTOR: (
                f"box score >= {thresholds.score:g} and size >= {thresholds.size:g}{condition}"
            ),
            Step.SIGHT: (
                f"a {'labelled ' * self.labelled_only}building within {self.max_distance_m:g} m"
            ),
        }
        applied = [text for step, text in descriptions.items() if step not in self.skip]
        return f"Filter, {self.preset} preset: {'; '.join(applied) or 'metadata only'}."
