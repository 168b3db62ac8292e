"""The YFCC100M source: a local dump of 100 million Flickr records, read as a stream."""

import logging
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import unquote_plus, urlsplit

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import shapely

from groundsight._progress import show_progress
from groundsight.errors import InputError
from groundsight.io.fingerprints import compute_file_fingerprint
from groundsight.io.http import ServiceConfig
from groundsight.io.http.settings import get_hostname
from groundsight.pictures.services.base import (
    MAX_PICTURES,
    ListingQuery,
    PictureRecord,
    PictureSource,
)
from groundsight.pictures.services.flickr import (
    API_KEY_VARIABLE,
    FlickrSource,
    build_photo_page_url,
    get_accuracy_skip_reason,
)
from groundsight.pictures.services.json_fields import get_number, get_text, normalize_licence

_COLUMNS = """line id hash owner author taken_at uploaded camera title description tags
    machine_tags lon lat accuracy page file licence_name licence server farm secret
    original_secret extension video"""
_USED_COLUMNS = [
    "id",
    "owner",
    "author",
    "taken_at",
    "lon",
    "lat",
    "accuracy",
    "file",
    "licence",
    "video",
]
_COORDINATE_PATTERN = "[^A-Za-z_]"  # does not match an empty cell, a header name or NaN
_MAX_LINE_BYTES = 1 << 20
MAX_COMPRESSION_RATIO = 100  # real dumps have a ratio under 10
_FILE_WIDTH_PX = 500

logger = logging.getLogger(__name__)


class Yfcc100mSource(PictureSource):
    """Flickr photos listed in a YFCC100M dump. Files and headings come from Flickr."""

    name = "yfcc100m"
    default_url = "https://live.staticflickr.com"
    api_limits = ServiceConfig("YFCC100M")
    file_limits = FlickrSource.file_limits

    def list_pictures(self, query: ListingQuery) -> list[PictureRecord]:
        """Return the records of `query.dump_path` that are in `query.area`."""
        dump_path = query.dump_path
        assert dump_path is not None
        cache_key = [str(dump_path), compute_file_fingerprint(dump_path), query.area.wkb_hex]
        records = map(
            self._build_record, islice(_scan_dump(dump_path, query.area), MAX_PICTURES + 1)
        )
        return self.get_or_fetch(cache_key, lambda: list(records))

    @classmethod
    def has_heading_lookup(cls) -> bool:
        """Return whether the Flickr API key is set, and log a warning if it is not."""
        if not (key := os.environ.get(API_KEY_VARIABLE, "").strip()):
            logger.warning(
                "YFCC100M has no headings. Set %s to fetch them from Flickr.", API_KEY_VARIABLE
            )
        return bool(key)

    def fetch_headings(self, ids: Sequence[str]) -> dict[str, tuple[float, bool]]:
        """Return (heading in degrees, is magnetic) by id, from the Flickr API."""
        with FlickrSource(self.cache, self.options) as flickr:
            return flickr.fetch_headings(ids)

    def _build_record(self, row: dict[str, bytes]) -> PictureRecord:
        cells = {name: value.decode(errors="replace") for name, value in row.items()}
        # The dump's URLs have plain HTTP hosts from 2014, but their paths are still valid.
        file_url = get_hostname(cells["file"]) and self.url + urlsplit(cells["file"]).path
        return {
            "id": cells["id"],
            "lon": get_number(cells, "lon"),
            "lat": get_number(cells, "lat"),
            "taken_at": cells["taken_at"],
            "author": get_text(unquote_plus(cells["author"])) or cells["owner"],
            "licence": normalize_licence(cells["licence"]),
            "url": build_photo_page_url(cells["owner"], cells["id"]),
            "skip_reason": (
                "not_a_photo"
                if cells["video"] == "1"
                else get_accuracy_skip_reason(get_number(cells, "accuracy"))
            ),
            "sizes": [(_FILE_WIDTH_PX, file_url)] if file_url else [],
        }


def _scan_dump(dump_path: Path, area: shapely.Geometry) -> Iterator[dict[str, bytes]]:
    """Yield the rows in `area`, in constant memory. Raises InputError for an invalid dump."""
    column_types = dict.fromkeys(_USED_COLUMNS, pa.binary())
    names = None
    try:
        with show_progress(f"Reading {dump_path.name}"):
            for lines in filter(bytes.strip, _iter_line_blocks(dump_path)):
                names = names or _detect_column_names(dump_path, lines)
                rows = pyarrow.csv.read_csv(
                    pa.py_buffer(lines),
                    pyarrow.csv.ReadOptions(column_names=names, block_size=len(lines)),
                    pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
                    pyarrow.csv.ConvertOptions(
                        include_columns=_USED_COLUMNS, column_types=column_types
                    ),
                )
                has_coordinate = (
                    pc.match_substring_regex(rows[name], _COORDINATE_PATTERN)
                    for name in ("lon", "lat")
                )
                rows = rows.filter(pc.and_(*has_coordinate))
                lon, lat = (rows[name].cast(pa.float64()).to_numpy() for name in ("lon", "lat"))
                yield from rows.filter(shapely.intersects_xy(area, lon, lat)).to_pylist()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = ascii(str(error).splitlines()[0][:80])
        raise InputError(
            f"Dump {dump_path} is truncated or corrupt ({cause}). Copy it again."
        ) from error
    if names is None:
        raise InputError(f"Dump {dump_path} is empty. Copy it again.")


def _iter_line_blocks(dump_path: Path) -> Iterator[bytes]:
    """Yield blocks of complete lines, of about 1 MB each."""
    partial_line, remaining_bytes = (
        b"",
        MAX_COMPRESSION_RATIO * dump_path.stat().st_size + _MAX_LINE_BYTES,
    )
    with pa.input_stream(dump_path) as stream:
        while block := stream.read(_MAX_LINE_BYTES):
            lines, _, partial_line = (partial_line + block).rpartition(b"\n")
            remaining_bytes -= len(block)
            if remaining_bytes < 0 or len(partial_line) >= _MAX_LINE_BYTES:
                raise InputError(
                    f"Dump {dump_path} decompresses to over {MAX_COMPRESSION_RATIO} times its "
                    "size, or has a line over 1 MB. Pass the unmodified dump."
                )
            yield lines
    yield partial_line


def _detect_column_names(dump_path: Path, lines: bytes) -> list[str]:
    column_count = 1 + max(line.count(b"\t") for line in lines.splitlines())
    names = _COLUMNS.split()
    first_release = [name for name in names if name not in ("line", "hash")]
    for layout in (names, first_release):
        if column_count == len(layout):
            return layout
    raise InputError(
        f"Dump {dump_path} must have 23 or 25 tab-separated columns, got {column_count}. Pass the "
        "unmodified YFCC100M dump."
    )


SOURCE = Yfcc100mSource
