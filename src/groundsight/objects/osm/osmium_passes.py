"""Filtering passes of osmium over an OSM file.

Ways are read in a separate pass after the nodes, so the file does not need to be sorted.
"""

import bz2
import errno
import gzip
import os
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from xml.parsers import expat

import osmium
from osmium.filter import EntityFilter, IdFilter, InvertFilter, KeyFilter, TagFilter

from groundsight.errors import InputError
from groundsight.io.external_sort import create_disk_full_error, translate_disk_full_errors
from groundsight.objects.osm import opl_parser
from groundsight.objects.osm.opl_parser import NegativeIdError, ObjectTooLargeError

OSM_SUFFIXES = (".pbf", ".osm", ".xml", ".gz", ".bz2")
NEGATIVE_ID_OFFSET = 1 << 40  # id -5 is renumbered to this offset plus 5 during reading
MAX_XML_EXPANSION = 100  # real files have a compression ratio of about 15

_MIN_SIZE_LIMIT_BYTES = 100_000_000
_INDEX_ON_DISK_BYTES = 10_000_000
_COPY_FORMAT = "pbf,pbf_compression=none,add_metadata=false"
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_PARSE_ERRORS = (RuntimeError, ValueError, osmium.InvalidLocationError, expat.ExpatError)

type FilterChain = tuple[Any, ...]  # osmium filters; an object must pass all of them


def build_node_filter(keys: Collection[str]) -> FilterChain:
    """Return filters for the nodes that have any of the tag `keys`."""
    return EntityFilter(osmium.osm.NODE), KeyFilter(*keys)


def build_area_relation_filter(keys: Collection[str]) -> FilterChain:
    """Return filters for the multipolygon and boundary relations with any of the tag `keys`."""
    areas = TagFilter(("type", "multipolygon"), ("type", "boundary"))
    return EntityFilter(osmium.osm.RELATION), areas, KeyFilter(*keys)


def build_way_key_filter(keys: Collection[str]) -> FilterChain:
    """Return filters for the ways that have any of the tag `keys`."""
    return (KeyFilter(*keys),)


def build_way_id_filter(ids: Iterable[int]) -> FilterChain:
    """Return filters for the ways with these `ids`."""
    return (IdFilter(ids),)


class OsmFile:
    """An open OSM file. A pass writes one OPL file per selection to `temporary_directory`."""

    def __init__(
        self, file: osmium.io.File, temporary_directory: Path, *, use_disk_index: bool
    ) -> None:
        self._file = file
        self._temporary_directory = temporary_directory
        index = (
            f"sparse_file_array,{temporary_directory / 'index'}" if use_disk_index else "flex_mem"
        )
        self._index = osmium.index.create_map(index)
        self._locations = osmium.NodeLocationsForWays(self._index)
        self._locations.ignore_errors()

    def index_nodes(self, *selections: FilterChain) -> list[Path]:
        """Run the first pass: index node locations, and select nodes and relations.

        Return one OPL file per selection.
        """
        entities = osmium.osm.NODE | osmium.osm.RELATION
        return self._run_pass("first", entities, selections, self._locations)

    def extract_ways(self, *selections: FilterChain) -> list[Path]:
        """Run the second pass: return one OPL file per selection of ways, with node locations."""
        with_locations = [(*selection, self._locations) for selection in selections]
        return self._run_pass("second", osmium.osm.WAY, with_locations)

    def iter_relations(self, selection: FilterChain) -> Iterator[Any]:
        """Iterate over the selected relations as osmium objects, with all tags and member roles."""
        relations = osmium.FileProcessor(self._file, osmium.osm.RELATION)
        for osmium_filter in selection:
            relations.with_filter(osmium_filter)
        return iter(relations)

    def _run_pass(
        self, name: str, entities: Any, selections: Collection[FilterChain], *initial_handlers: Any
    ) -> list[Path]:
        targets = [
            self._temporary_directory / f"{name}-{index}.opl" for index in range(len(selections))
        ]
        with ExitStack() as stack:
            writers = [
                stack.enter_context(
                    osmium.SimpleWriter(osmium.io.File(target, opl_parser.OPL_FORMAT))
                )
                for target in targets
            ]
            # Each chain ends by rejecting all objects; inverted, it passes all to the next chain.
            chains = [
                (*selection, writer, EntityFilter(osmium.osm.NOTHING))
                for selection, writer in zip(selections, writers, strict=True)
            ]
            reader = stack.enter_context(osmium.io.Reader(self._file, entities))
            osmium.apply(reader, *initial_handlers, *(InvertFilter(*chain) for chain in chains))
        return targets


def process_osm_file[Result](path: Path, read: Callable[[OsmFile], Result]) -> Result:
    """Open the OSM file `path` and return `read(file)`; raise InputError if it is unreadable.

    If `read` raises NegativeIdError, it is called again on a renumbered copy.
    """
    try:
        try:
            with _open_osm_file(path, renumber=False) as file:
                return read(file)
        except NegativeIdError:
            with _open_osm_file(path, renumber=True) as file:
                return read(file)
    except InputError:
        raise
    except ObjectTooLargeError as error:
        raise InputError(f"{path} contains {error}: simplify or remove it.") from error
    except (*_PARSE_ERRORS, OSError, EOFError, zlib.error) as error:
        cause = " ".join(str(error).split())
        if os.strerror(errno.ENOSPC) in cause:  # osmium provides no errno
            raise create_disk_full_error() from error
        raise InputError(
            f"Cannot read {path} as an OSM file ({cause[:200]}); download or save it again."
        ) from error


@contextmanager
def _open_osm_file(path: Path, *, renumber: bool) -> Iterator[OsmFile]:
    with tempfile.TemporaryDirectory(
        prefix="groundsight-", ignore_cleanup_errors=True
    ) as directory_name:
        temporary_directory, suffix = Path(directory_name), path.suffix.lower()
        # Use an absolute path: osmium would treat a name such as "http:x.osm" as a URL.
        source = (
            _decompress_file(path, temporary_directory)
            if suffix in _DECOMPRESSORS
            else path.absolute()
        )
        file = osmium.io.File(source, "pbf" if suffix == ".pbf" else "osm")
        if renumber or suffix != ".pbf":  # XML is too slow to parse once per pass
            with osmium.io.Reader(file, osmium.osm.NOTHING) as reader:
                is_from_josm = suffix != ".pbf" and "JOSM" in reader.header().get("generator")
            deleted = _find_deleted_objects(source) if is_from_josm else set()
            copy = osmium.io.File(temporary_directory / "copy.pbf", _COPY_FORMAT)
            with osmium.SimpleWriter(copy) as writer:
                if renumber or deleted:
                    _copy_with_positive_ids(file, writer, deleted)
                else:
                    with osmium.io.Reader(file) as reader:
                        osmium.apply(reader, writer)
            file = copy
        yield OsmFile(
            file, temporary_directory, use_disk_index=path.stat().st_size > _INDEX_ON_DISK_BYTES
        )


def _decompress_file(path: Path, temporary_directory: Path) -> Path:
    """Decompress `path` with a size limit, which osmium's own decompression lacks."""
    target = temporary_directory / "unpacked.osm"
    with (
        path.open("rb") as compressed,
        _DECOMPRESSORS[path.suffix.lower()](compressed) as source,
        translate_disk_full_errors(),
        target.open("wb") as output,
    ):
        while output.write(source.read(1 << 20)):
            if output.tell() > max(_MIN_SIZE_LIMIT_BYTES, MAX_XML_EXPANSION * compressed.tell()):
                raise InputError(
                    f"{path} decompresses to over {MAX_XML_EXPANSION} times its size; if you "
                    "trust it, extract it and pass the extracted file."
                )
    return target


def _find_deleted_objects(path: Path) -> set[tuple[str, int]]:
    """Return the (type, id) of objects with JOSM's action="delete", which osmium ignores."""
    deleted = set()

    def record_if_deleted(element: str, attributes: dict[str, str]) -> None:
        if attributes.get("action") == "delete":
            deleted.add((element[0], int(attributes.get("id", 0))))

    parser = expat.ParserCreate()
    parser.StartElementHandler = record_if_deleted
    with path.open("rb") as stream:
        parser.ParseFile(stream)
    return deleted


def _copy_with_positive_ids(
    file: osmium.io.File, writer: Any, deleted: set[tuple[str, int]]
) -> None:
    def make_positive(osm_id: int) -> int:
        return osm_id if osm_id >= 0 else NEGATIVE_ID_OFFSET - osm_id

    item: Any
    for item in osmium.FileProcessor(file):
        if (item.type_str(), item.id) in deleted:
            continue
        changes: dict[str, Any] = {"id": make_positive(item.id)}
        if item.is_way():
            changes["nodes"] = [make_positive(node.ref) for node in item.nodes]
        elif item.is_relation():
            changes["members"] = [
                (member.type, make_positive(member.ref), member.role) for member in item.members
            ]
        writer.add(item.replace(**changes))
