"""A common interface to the filter's three models, and caching of their results."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight.errors import PictureError
from groundsight.io.images import decode_upright_image
from groundsight.models import owlvit
from groundsight.models.base import Pixels, Vectors
from groundsight.models.cropping import RelativeBox, crop_and_resize_boxes
from groundsight.models.encoder import Encoder, normalize_rows
from groundsight.models.vector_store import VectorStore
from groundsight.training.options import VGG16

type ResultBatches = Iterator[tuple[list[str], Vectors]]


class FilterModel(NamedTuple):
    """A model's cache fingerprint, input size, input loader and inference function."""

    fingerprint: str
    side_px: int
    load_input: Callable[[str, RelativeBox], Any]  # (file path, box) -> model input
    run: Callable[[Iterable[tuple[str, Any]]], ResultBatches]  # (key, input) -> flattened results


def create_encoder_model(encoder: Encoder) -> FilterModel:
    """Return a model that computes the image embeddings of `encoder`."""
    return _create_square_input_model(
        encoder.fingerprint, encoder.checkpoint.side_px, encoder.encode
    )


def create_vgg16_model(device: str) -> FilterModel:
    """Return a model that computes VGG16's 4096 penultimate features, L2-normalized."""
    from groundsight.baselines.backbone import open_backbone

    backbone = open_backbone(VGG16, side_px=None, pretrained=True, seed=0, device=device)

    def run(crops: Iterable[tuple[str, Pixels]]) -> ResultBatches:
        return ((keys, normalize_rows(features)) for keys, features in backbone.encode(crops))

    return _create_square_input_model(VGG16, backbone.side_px, run)


def create_detector_model(name_or_directory: str, device: str) -> FilterModel:
    """Return an OWL-ViT building detector from a Hugging Face name or a local directory."""
    model = owlvit.BuildingDetector(name_or_directory, device)
    return FilterModel(
        model.fingerprint,
        owlvit.DETECTOR_INPUT_PX,
        lambda path, _: decode_upright_image(path, owlvit.DETECTOR_INPUT_PX),
        lambda pictures: (
            ([key], model.detect_boxes(image).reshape(1, -1)) for key, image in pictures
        ),
    )


def _create_square_input_model(
    fingerprint: str, side_px: int, run: Callable[[Iterable[tuple[str, Pixels]]], ResultBatches]
) -> FilterModel:
    return FilterModel(
        fingerprint, side_px, lambda path, box: crop_and_resize_boxes(path, [box], side_px)[0], run
    )


def compute_and_store_results(
    model: FilterModel,
    loaders: Mapping[str, Callable[[], Any]],
    store: VectorStore,
    advance_progress: Callable[[int], None],
) -> dict[str, str]:
    """Run `model` on the input from each of `loaders`, and store the result under the same key.

    Returns the skip reason of each unreadable input, by key.
    """
    unreadable_reasons: dict[str, str] = {}

    def load(key: str) -> tuple[str, Any]:
        try:
            return key, loaders[key]()
        except PictureError as error:
            unreadable_reasons[key] = error.reason
            return key, None

    if loaders:  # avoids loading the model when nothing is to be computed
        inputs = (
            pair
            for pair in map_with_prefetch(load, loaders, count_usable_cores())
            if pair[1] is not None
        )
        for keys, results in model.run(inputs):
            store.put(keys, results)
            advance_progress(len(keys))
    return unreadable_reasons
