"""The filter's requests to online picture services: headings and image files."""

from pathlib import Path

import pandas as pd

from groundsight.errors import PictureError
from groundsight.pictures.services import Downloader, fetch_headings

_DOWNLOAD_WIDTH_PX = 480  # sufficient for the encoder, the detector and the subject crop


class SourceClient:
    """Fetches headings and files, and caches them under `workspace_root` if it is given."""

    def __init__(self, workspace_root: Path | None) -> None:
        self._root = workspace_root

    def fetch_headings(self, pictures: pd.DataFrame) -> pd.Series:
        """Return each picture's heading in degrees from its service, or NaN if it has none."""
        return fetch_headings(pictures, self._root)

    def fetch_files(self, pictures: pd.DataFrame) -> dict[int, str | PictureError]:
        """Return each picture's local path or its error, by index.

        Online pictures are downloaded, which requires a `workspace_root`.
        """
        files = pictures["path"].dropna().to_dict()
        online = pictures[pictures["path"].isna()]
        fetched: dict[str, str | PictureError] = {}
        if len(online) and self._root:
            with Downloader(self._root) as downloader:
                fetched = downloader.fetch_pictures(
                    online.assign(needed_width_px=_DOWNLOAD_WIDTH_PX)
                )
        for row, picture_id in online["picture_id"].items():
            files[row] = fetched.get(picture_id, PictureError(picture_id, "no_path"))
        return dict(files)
