"""Online picture sources. Pictures are listed first, and only selected ones are downloaded."""

from groundsight.pictures.services.downloader import Downloader, local_paths
from groundsight.pictures.services.headings import fetch_headings, has_heading_lookup

__all__ = ["Downloader", "fetch_headings", "has_heading_lookup", "local_paths"]
