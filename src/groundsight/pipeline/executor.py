"""Running a function on each tile in this process. `ray_executor` does the same on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from groundsight._concurrency import count_usable_cores, map_with_prefetch
from groundsight._progress import show_progress
from groundsight.options import EncoderOptions

if TYPE_CHECKING:
    from groundsight.models.encoder import Encoder
    from groundsight.pipeline.stores import WorkspaceStores


class TileExecutor:
    """Runs tiles in this process: by default one at a time, each on all cores."""

    min_tile_count = 1  # how many tiles keep the executor busy

    def map_tiles[Tile, Result](
        self,
        description: str,
        function: Callable[[Tile], Result],
        tiles: Sequence[Tile],
        *,
        max_thread_count: int = 1,
    ) -> list[Result]:
        """Return `function(tile)` for each tile, in order. `description` labels the progress.

        A `function` that uses one core and releases the GIL can run on `max_thread_count` threads.
        """
        results = []
        outputs: Iterator[Result] = map(function, tiles)
        if min(max_thread_count, len(tiles)) > 1:
            outputs = map_with_prefetch(
                function, tiles, min(max_thread_count, count_usable_cores())
            )
        with show_progress(description, len(tiles) if len(tiles) > 1 else None) as advance:
            for output in outputs:
                results.append(output)
                advance(1)
        return results

    def map_tiles_with_encoder[Tile, Result](
        self,
        description: str,
        function: Callable[[Encoder, Tile], Result],
        tiles: Sequence[Tile],
        encoding: EncoderOptions,
    ) -> list[Result]:
        """Return `function(encoder, tile)` for each tile, with the encoder of `encoding`."""
        return self.map_tiles(description, partial(function, self.open_encoder(encoding)), tiles)

    def open_encoder(self, encoding: EncoderOptions) -> Encoder:
        """Return an encoder for this process with the same fingerprint as the tiles' encoder."""
        from groundsight.models.encoder import open_encoder

        return open_encoder(encoding)

    def open_stores(self, workspace_directory: Path) -> AbstractContextManager[WorkspaceStores]:
        """Open the workspace's databases and downloader so that every tile can use them."""
        from groundsight.pipeline.stores import open_workspace_stores

        return open_workspace_stores(workspace_directory)
