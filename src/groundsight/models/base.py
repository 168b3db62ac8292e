"""The interface that an image-text model family implements to be used as the encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundsight._concurrency import map_with_prefetch

type Vectors = NDArray[np.float32]
type Pixels = NDArray[np.uint8]


class BatchRunner(NamedTuple):
    """A loaded network with its preferred batch size and concurrency."""

    run: Callable[[Any], Vectors]  # returns one row per input, independent of the other inputs
    batch_size: int
    concurrency: int  # maximum number of batches that run in parallel threads

    def map[Tag](self, inputs: Iterable[tuple[Tag, Any]]) -> Iterator[tuple[list[Tag], Vectors]]:
        """Run `(tag, array)` pairs lazily and yield `(tags, outputs)` per batch, in input order."""

        def run_batch(batch: tuple[tuple[Tag, Any], ...]) -> tuple[list[Tag], Vectors]:
            tags, arrays = zip(*batch, strict=True)
            return list(tags), self.run(np.stack(arrays))

        return map_with_prefetch(run_batch, batched(inputs, self.batch_size), self.concurrency)


@dataclass(frozen=True)
class Checkpoint(ABC):
    """The files of one model. Each family has a subclass in `registry.ENCODER_FAMILIES`."""

    required_files: ClassVar[tuple[str, ...]]  # file names, in addition to config.json
    # Revision number by supported precision; must include float32. The number is part of the cache
    # key of embeddings, so increment it when the output in that precision changes.
    precision_revisions: ClassVar[Mapping[str, int]]

    directory: Path
    fingerprint: str  # changes whenever the weights do

    @property
    @abstractmethod
    def side_px(self) -> int:
        """Side length of the square input crops, in pixels."""

    @property
    @abstractmethod
    def embedding_size(self) -> int:
        """Number of dimensions of an embedding."""

    @property
    @abstractmethod
    def logit_scale(self) -> float:
        """Factor that converts an image-text cosine similarity to a logit."""

    @property
    @abstractmethod
    def checksum(self) -> str:
        """Digest of the weights, independent of their source. Ties a saved head to its encoder."""

    @abstractmethod
    def create_picture_runner(self, device: str, precision: str) -> BatchRunner:
        """Return a runner from uint8 RGB (batch, row, column, channel) to unnormalized vectors."""

    @abstractmethod
    def encode_texts(self, texts: Mapping[str, str]) -> Iterable[tuple[list[str], Vectors]]:
        """Encode the values of `texts`, and yield `(keys, unnormalized embeddings)` per batch."""
