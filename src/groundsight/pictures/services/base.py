"""The interface of online sources. To add a source, see docs/architecture.md."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import geopandas as gpd
import shapely

from groundsight.io.http import HttpClient, ServiceConfig, get_service_url
from groundsight.io.http.settings import get_host_and_port, is_private_url
from groundsight.pictures.services.listing_cache import ListingCache
from groundsight.pictures.sources import SourceOptions

MAX_PICTURES = 2_000_000  # per source; a listing takes about 3 kB of memory per picture

# A JSON-serializable dict: the service's `id`, `sizes` as [upright width in pixels, URL or None]
# pairs, and optionally the upright `size`, a content `version` and any pictures table column.
type PictureRecord = dict[str, Any]


@dataclass(frozen=True)
class ListingQuery:
    """The area (longitude, latitude) and the inclusive date range in which to list pictures."""

    area: shapely.Geometry
    first_day: date | None
    last_day: date | None
    read_map: Callable[[], tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]]  # returns (objects, roads)
    dump_path: Path | None = None


@dataclass(frozen=True)
class Rendition:
    """One downloadable size of a picture. The field names are stored in listings.sqlite."""

    id: str
    width_px: int
    size_number: int  # index in the record's `sizes`
    url: str | None

    @property
    def server(self) -> str:
        """The host and port of `url`."""
        return get_host_and_port(self.url or "")


class PictureSource(ABC):
    """Base class of online sources; a context manager that owns the HTTP clients.

    `api_limits` configures the client `api` for metadata requests, and `file_limits` configures the
    client `files` for downloads.
    """

    name: ClassVar[str]
    default_url: ClassVar[str]
    api_limits: ClassVar[ServiceConfig]
    file_limits: ClassVar[ServiceConfig]
    has_sequences: ClassVar[bool] = False  # headings may be inferred from tracks
    is_federated: ClassVar[bool] = False  # files are hosted on independent servers
    usd_per_picture: ClassVar[float] = 0.0

    def __init__(self, cache: ListingCache, options: SourceOptions) -> None:
        self.cache, self.options = cache, options
        self.url = get_base_url(type(self))
        self.clients = ExitStack()
        self.api = self.clients.enter_context(HttpClient(self.api_limits))
        self.files = self.clients.enter_context(
            HttpClient(self.file_limits, public_only=not is_private_url(self.url))
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clients.close()

    @classmethod  # noqa: B027 - optional hook
    def check_access(cls, options: SourceOptions) -> None:
        """Raise InputError if a required API key or consent in `options` is missing."""

    @abstractmethod
    def list_pictures(self, query: ListingQuery) -> Iterable[PictureRecord]:
        """Return a record for every picture that matches `query`.

        Duplicates and records outside the area or date range are allowed; the caller filters them.
        """

    def resolve_urls(self, renditions: Sequence[Rendition]) -> dict[str, str]:
        """Return current URLs by picture id for up to 50 renditions, omitting deleted pictures."""
        return {rendition.id: rendition.url for rendition in renditions if rendition.url}

    def check_cost(self, picture_count: int) -> None:  # noqa: B027 - optional hook
        """Raise InputError if `picture_count` more downloads would exceed the spending cap."""

    def download(
        self, rendition: Rendition, url: str, target_path: Path, verify: Callable[[Path], None]
    ) -> None:
        """Download `url` to `target_path`. `verify` raises if the received file is invalid."""
        self.files.download(url, target_path, verify=verify)

    @classmethod
    def has_heading_lookup(cls) -> bool:
        """Return whether `fetch_headings` can provide headings that the listing lacks."""
        return False

    def fetch_headings(self, ids: Sequence[str]) -> dict[str, tuple[float, bool]]:
        """Return (heading in degrees, is magnetic) by id, for those `ids` that have a heading."""
        return {}

    def get_or_fetch[T](self, key: object, fetch: Callable[[], T]) -> T:
        """Return the cached value for `key`, or call `fetch` and cache its JSON-serializable
        result.

        The cache is stored in the workspace, so an interrupted listing resumes.
        """
        return self.cache.get_or_fetch(self.name, [self.url, key], fetch)


def load_source_class(name: str) -> type[PictureSource]:
    """Import the module of the online source `name` and return its `SOURCE` class."""
    source: type[PictureSource] = import_module(f"groundsight.pictures.services.{name}").SOURCE
    return source


def get_base_url(source: type[PictureSource]) -> str:
    """Return the URL in GROUNDSIGHT_<NAME>_URL, or else the source's default URL."""
    return get_service_url(f"GROUNDSIGHT_{source.name.upper()}_URL", source.default_url)
