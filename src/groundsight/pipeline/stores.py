"""A workspace's content-addressed caches. They belong to no stage and survive a rollback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from groundsight.evidence.street.view_embedder import EmbeddingStorage
from groundsight.models.base import Pixels
from groundsight.models.vector_store import VectorStore, open_vector_store
from groundsight.outputs.thumbnails import ThumbnailStore, encode_thumbnail, open_thumbnail_store
from groundsight.pictures.services import Downloader
from groundsight.workspace import layout


class WorkspaceStores(NamedTuple):
    """The embeddings, the thumbnails and, if any source is online, the downloader."""

    vectors: VectorStore
    thumbnails: ThumbnailStore
    downloader: Downloader | None

    @property
    def embedding_storage(self) -> EmbeddingStorage:
        """The stores as the view embedder uses them."""
        fetch_pictures = self.downloader.fetch_pictures if self.downloader else None
        return EmbeddingStorage(self.vectors, fetch_pictures, self._save_thumbnails)

    @property
    def download_count(self) -> int:
        """The number of pictures downloaded since the stores were opened."""
        return self.downloader.downloaded if self.downloader else 0

    def _save_thumbnails(self, crops: dict[str, Pixels]) -> None:
        self.thumbnails.put({key: encode_thumbnail(crop) for key, crop in crops.items()})


@contextmanager
def open_workspace_stores(directory: Path) -> Iterator[WorkspaceStores]:
    """Open the stores of the workspace in `directory`."""
    with (
        open_vector_store(directory / layout.EMBEDDINGS) as vectors,
        open_thumbnail_store(directory) as thumbnails,
        Downloader(directory) as downloader,
    ):
        has_listings = (directory / layout.LISTINGS).exists()
        yield WorkspaceStores(vectors, thumbnails, downloader if has_listings else None)
