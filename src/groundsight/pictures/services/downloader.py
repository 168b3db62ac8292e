"""Download of selected pictures at the smallest sufficient size, and cost estimates."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Self

import pandas as pd

from groundsight._progress import show_progress
from groundsight.errors import InputError, PictureError, WorkspaceError
from groundsight.io.atomic_write import TEMPORARY_PREFIX
from groundsight.io.fingerprints import compute_digest
from groundsight.io.http import RequestRejectedError, RetryableError, ServiceError
from groundsight.io.images import compute_transposed_size, get_upright_transpose, open_picture
from groundsight.pictures.services.base import (
    PictureRecord,
    PictureSource,
    Rendition,
    get_base_url,
    load_source_class,
)
from groundsight.pictures.services.json_fields import IDS_PER_REQUEST
from groundsight.pictures.services.listing_cache import ListingCache, open_listing_cache
from groundsight.pictures.sources import SourceOptions

logger = logging.getLogger(__name__)

DOWNLOAD_DIRECTORY = "downloads"
_GONE_STATUSES = (404, 410)
_JPEG_END_MARKER = b"\xff\xd9"

type DownloadResult = str | PictureError


@dataclass(frozen=True)
class DownloadJob:
    """A picture's selected rendition and the path to store it at."""

    picture_id: str
    rendition: Rendition
    original_size: Sequence[int] | None  # upright (width, height), if the service reports it
    target_path: Path


class Downloader:
    """A context manager that downloads listed pictures into `workspace`.

    The listing cache and HTTP clients are opened on first use. `downloaded` counts the files
    downloaded so far.
    """

    def __init__(self, workspace: str | os.PathLike[str]) -> None:
        self._root = Path(workspace)
        self._exit_stack = ExitStack()
        self._sources: dict[str, PictureSource] = {}
        self._unavailable_servers: set[str] = set()
        self.downloaded = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def fetch_pictures(self, pictures: pd.DataFrame) -> dict[str, DownloadResult]:
        """Return a file path or a PictureError by picture id, downloading the missing files.

        `pictures` needs the columns `picture_id` and `needed_width_px`; rows with a `path` are
        returned as they are. Raises ServiceError on an outage.
        """
        results: dict[str, DownloadResult] = {}
        missing: dict[tuple[str, str], list[DownloadJob]] = {}
        pictures = pictures.reindex(columns=["picture_id", "path", "needed_width_px"])
        local = pictures[pictures["path"].notna()]
        results.update(zip(local["picture_id"], local["path"], strict=True))
        online = pictures[pictures["path"].isna()].groupby("picture_id")
        for picture_id, needed_px in online["needed_width_px"].max().items():
            job = self.plan_job(picture_id, needed_px)
            if job.target_path.exists():
                results[job.picture_id] = str(job.target_path)
            else:
                name = job.picture_id.partition("/")[0]
                server = job.rendition.server if load_source_class(name).is_federated else ""
                missing.setdefault((name, server), []).append(job)
        for (name, server), jobs in missing.items():
            results |= self._download_from_server(self._get_source(name), server, jobs)
        return results

    def plan_job(self, picture_id: str, needed_px: float) -> DownloadJob:
        """Return the job for a rendition at least `needed_px` wide, or else for the largest one.

        Prefers a rendition on disk, then the smallest. Raises WorkspaceError if `picture_id` has
        not been listed.
        """
        entry = self._cache.get("offers", picture_id)
        if entry is None:
            raise WorkspaceError(
                f"Workspace {self._root} has no listing of picture {picture_id}. Run `groundsight "
                "map --refresh`."
            )
        renditions = [
            Rendition(entry["id"], width_px, index, url)
            for index, (width_px, url) in enumerate(entry["sizes"])
        ]
        renditions.sort(key=lambda rendition: rendition.width_px)
        directory = _get_picture_directory(self._root, picture_id, entry["stamp"])
        candidates = [
            DownloadJob(
                picture_id, rendition, entry["size"], directory / f"{rendition.width_px}.jpg"
            )
            for rendition in [
                rendition for rendition in renditions if rendition.width_px >= needed_px
            ]
            or renditions[-1:]
        ]
        return next((job for job in candidates if job.target_path.exists()), candidates[0])

    @cached_property
    def _cache(self) -> ListingCache:
        return self._exit_stack.enter_context(open_listing_cache(self._root))

    def _get_source(self, name: str) -> PictureSource:
        if name not in self._sources:
            url, stored_options = self._cache.get("listed_with", name)
            # A workspace is untrusted input, so its stored URL must not determine where an API key
            # is sent.
            if url != get_base_url(load_source_class(name)):
                raise InputError(
                    f"The {name} pictures were listed at {url}, which is not the configured URL. "
                    f"Set GROUNDSIGHT_{name.upper()}_URL to it, or list them again with "
                    "`groundsight map`."
                )
            options = SourceOptions(**stored_options)
            load_source_class(name).check_access(options)
            source = load_source_class(name)(self._cache, options)
            self._sources[name] = self._exit_stack.enter_context(source)
        return self._sources[name]

    def _download_from_server(
        self, source: PictureSource, server: str, jobs: list[DownloadJob]
    ) -> dict[str, DownloadResult]:
        """Download `jobs`, skipping them if `server` of a federated source is unavailable.

        The ServiceError propagates unless another server responds, which rules out a local network
        failure.
        """
        if server not in self._unavailable_servers:
            try:
                return self._download_jobs(source, server, jobs)
            except ServiceError:
                other_servers = (
                    self._get_probe_renditions(source).keys() - self._unavailable_servers - {server}
                )
                if not any(
                    self._probe_server(source, other_server)
                    for other_server in sorted(other_servers)
                ):
                    raise
            self._unavailable_servers.add(server)
            logger.warning(
                "The %s server %s is unavailable, so its pictures are skipped. To retry them, run "
                "again with --refresh.",
                *(source.file_limits.name, server),
            )
        return {job.picture_id: _get_file_or_error(job) for job in jobs}

    def _download_jobs(
        self, source: PictureSource, server: str, jobs: list[DownloadJob]
    ) -> dict[str, DownloadResult]:
        source.check_cost(len(jobs))
        results: dict[str, DownloadResult] = {}
        failures: list[tuple[DownloadJob, ServiceError]] = []
        with show_progress(f"Downloading from {source.file_limits.name}", len(jobs)) as advance:
            for job, outcome in self._attempt_downloads(source, server, jobs):
                advance(1)
                if not isinstance(outcome, ServiceError):
                    results[job.picture_id] = outcome
                    continue
                failures.append((job, outcome))
                if len(failures) > 3 + len(results) / 10:
                    raise outcome
        if failures:
            # Probe the server to distinguish broken files, which are skipped, from an outage.
            if not self._probe_server(source, server):
                raise failures[0][1]
            for job, outcome in self._attempt_downloads(
                source, server, [job for job, _ in failures]
            ):
                error = PictureError(job.picture_id, "not_served")
                results[job.picture_id] = error if isinstance(outcome, ServiceError) else outcome
        return results

    def _attempt_downloads(
        self, source: PictureSource, server: str, jobs: list[DownloadJob]
    ) -> Iterator[tuple[DownloadJob, DownloadResult | ServiceError]]:
        outcomes = source.files.map_unordered(
            lambda job: _download_picture(source, job), _resolve_job_urls(source, jobs)
        )
        for job, outcome in outcomes:
            if isinstance(outcome, str):
                self.downloaded += 1
                self._cache.put("last_served", {source.name + server: vars(job.rendition)})
            yield job, outcome

    def _get_probe_renditions(self, source: PictureSource) -> dict[str, PictureRecord]:
        return self._cache.get("samples", source.name) or {}

    def _probe_server(self, source: PictureSource, server: str) -> bool:
        """Return whether `server` still serves its last download, or else a listed picture."""
        probe_fields = self._cache.get("last_served", source.name + server)
        probe_fields = probe_fields or self._get_probe_renditions(source).get(server)
        if not probe_fields or source.usd_per_picture:
            return False
        with tempfile.TemporaryDirectory(
            prefix=TEMPORARY_PREFIX, dir=self._root
        ) as temporary_directory:
            probe_job = DownloadJob(
                "", Rendition(**probe_fields), None, Path(temporary_directory, "probe")
            )
            return isinstance(_download_picture(source, probe_job), str)


def local_paths(workspace: str | os.PathLike[str], pictures: pd.DataFrame) -> pd.Series:
    """Return the local file of each row of `pictures`, without making a request.

    That is the row's `path`, else its largest download in `workspace`, else null. `pictures` needs
    the columns `path`, `picture_id` and `file_stamp`.
    """

    def find_largest_file(picture_id: str, fingerprint: str) -> str | None:
        files = _get_picture_directory(Path(workspace), picture_id, fingerprint).glob("[0-9]*.jpg")
        return max(map(str, files), key=lambda file: (len(file), file), default=None)

    online = pictures["path"].isna().to_numpy()
    paths = pictures["path"].astype("str").copy()
    paths[online] = list(
        map(
            find_largest_file,
            *pictures.loc[online, ["picture_id", "file_stamp"]].T.values,
            strict=True,
        )
    )
    return paths


def _get_picture_directory(root: Path, picture_id: str, fingerprint: str) -> Path:
    # Hash the id so that text from a response never becomes part of a path.
    return root / DOWNLOAD_DIRECTORY / compute_digest([picture_id, fingerprint])


def _get_file_or_error(job: DownloadJob) -> DownloadResult:
    return (
        str(job.target_path)
        if job.target_path.exists()
        else PictureError(job.picture_id, "not_served")
    )


def _resolve_job_urls(source: PictureSource, jobs: list[DownloadJob]) -> Iterable[DownloadJob]:
    """Return `jobs` with URLs, requesting those that the listing did not include."""
    unresolved = [job.rendition for job in jobs if job.rendition.url is None]
    urls: dict[str, str] = {}
    for _, batch_urls in source.api.map_unordered(
        source.resolve_urls, batched(unresolved, IDS_PER_REQUEST)
    ):
        urls |= batch_urls
    return [
        replace(
            job,
            rendition=replace(job.rendition, url=job.rendition.url or urls.get(job.rendition.id)),
        )
        for job in jobs
    ]


def _download_picture(source: PictureSource, job: DownloadJob) -> DownloadResult | ServiceError:
    def download_url(url: str | None) -> None:
        if url is None:
            raise PictureError(job.picture_id, "gone_from_service")
        source.download(
            job.rendition, url, job.target_path, lambda file: _verify_picture(file, job)
        )

    try:
        try:
            download_url(job.rendition.url)
        except RequestRejectedError:  # signed URLs expire, and files move
            if (
                renewed_url := source.resolve_urls([job.rendition]).get(job.rendition.id)
            ) == job.rendition.url:
                raise
            download_url(renewed_url)
    except PictureError as error:
        return PictureError(job.picture_id, error.reason)
    except ServiceError as error:
        is_deleted = isinstance(error, RequestRejectedError) and error.status in _GONE_STATUSES
        return PictureError(job.picture_id, "gone_from_service") if is_deleted else error
    return str(job.target_path)


def _verify_picture(file: Path, job: DownloadJob) -> None:
    try:
        with open_picture(file) as image, file.open("rb") as raw:
            width, height = compute_transposed_size(image.size, get_upright_transpose(image))
            raw.seek(-len(_JPEG_END_MARKER), os.SEEK_END)
            if raw.read() != _JPEG_END_MARKER:
                image.load()
    except PictureError:
        raise RetryableError("an incomplete or invalid picture file") from None
    # If portrait and landscape are swapped, the listed field of view is wrong, and so would the
    # crops be.
    if job.original_size and (width - height) * (job.original_size[0] - job.original_size[1]) < 0:
        raise PictureError(file, "not_upright_as_listed")


BYTES_PER_PIXEL = 0.2
BYTES_PER_S = 50e6 / 8
LATENCY_S = 0.3
_ESTIMATE_SAMPLE_SIZE = 200  # pictures per source; planning one job takes milliseconds


@dataclass
class DownloadEstimate:
    """The predicted totals of the pending downloads."""

    picture_count: int = 0
    size_mb: float = 0.0
    duration_s: float = 0.0
    cost_usd: float = 0.0


def estimate_downloads(
    workspace: Path, pictures: pd.DataFrame, needed_width_px: Callable[[str], int]
) -> DownloadEstimate:
    """Estimate the downloads for those `pictures` that have no local file in `workspace`.

    `needed_width_px` maps a picture id to its minimum width in pixels.
    """
    total = DownloadEstimate()
    with Downloader(workspace) as downloader:
        for name, rows in pictures[local_paths(workspace, pictures).isna()].groupby("source"):
            sample = rows.sample(min(len(rows), _ESTIMATE_SAMPLE_SIZE), random_state=0)
            widths_px = sample["picture_id"].map(
                lambda picture_id: (
                    downloader.plan_job(picture_id, needed_width_px(picture_id)).rendition.width_px
                )
            )
            pixels = widths_px**2 * (sample["height_px"] / sample["width_px"])
            size_bytes = float(pixels.mean()) * BYTES_PER_PIXEL * len(rows)
            source = load_source_class(name)
            latency_s = len(rows) * LATENCY_S / source.file_limits.concurrency
            total.picture_count += len(rows)
            total.size_mb += size_bytes / 1e6
            total.duration_s += max(latency_s, size_bytes / BYTES_PER_S)
            total.cost_usd += len(rows) * source.usd_per_picture
    return total
