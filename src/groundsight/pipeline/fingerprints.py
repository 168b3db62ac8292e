"""Fingerprints of what stages read outside the workspace's tables. Cheap enough for every run."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from groundsight.errors import InputError
from groundsight.io.fingerprints import (
    MISSING_FINGERPRINT,
    compute_combined_fingerprint,
    compute_digest,
    compute_file_fingerprint,
)
from groundsight.io.integrity import is_file_complete
from groundsight.options import ClassifyOptions
from groundsight.pictures.sources import is_online_source
from groundsight.pipeline.stage import StageContext
from groundsight.workspace import layout
from groundsight.workspace.votes import read_confirmed_uses

# A shapefile is several files, and an open GeoPackage keeps its edits in a second one.
_MAP_SIDECAR_SUFFIXES = (".dbf", ".prj", ".cpg", ".shp", ".gpkg-wal")
_TABLE_PICTURES = "#table_pictures"


def fingerprint_map_file(context: StageContext) -> dict[str, str]:
    """Return the fingerprints of the map file and its sidecars, by path."""
    path = Path(context.options.map_file)
    siblings = path.glob("*") if path.is_dir() else path.parent.glob(f"{glob.escape(path.stem)}.*")
    sidecars = (file for file in siblings if file.suffix.lower() in _MAP_SIDECAR_SUFFIXES)
    return {str(file): compute_file_fingerprint(file) for file in [path, *sidecars]}


def fingerprint_picture_sources(context: StageContext) -> dict[str, str]:
    """Return a fingerprint per directory, table and online source, and of the tables' pictures."""
    sources = context.options.picture_sources
    fingerprints = _fingerprint_local_sources(sources)
    for source in filter(is_online_source, sources):
        from groundsight.pictures.services.base import get_base_url, load_source_class

        name, _, dump_path = source.partition(":")
        fingerprints[f"#{name}_url"] = compute_digest(get_base_url(load_source_class(name)))
        if dump_path:
            fingerprints[f"#{name}_dump"] = compute_file_fingerprint(dump_path)
    return fingerprints | fingerprint_table_pictures(context)


def fingerprint_table_pictures(context: StageContext) -> dict[str, str]:
    """Return a fingerprint of the files that tables name, as of the stored picture list."""
    picture_list = context.get_path(layout.PICTURE_LIST)
    has_table = any(Path(source).is_file() for source in context.options.picture_sources)
    if not (has_table and is_file_complete(picture_list)):
        return {}

    def iterate_paths() -> Iterator[str]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(picture_list) as file:
            for batch in file.iter_batches(columns=["path"]):
                yield from filter(None, batch["path"].to_pylist())

    return {_TABLE_PICTURES: compute_combined_fingerprint(iterate_paths())}


def require_picture_sources(context: StageContext) -> None:
    """Raise InputError if all pictures of a source are gone: a map without them would be wrong."""
    sources = context.options.picture_sources
    fingerprints = _fingerprint_local_sources(sources)
    if MISSING_FINGERPRINT in fingerprint_table_pictures(context).values():
        fingerprints |= {path: MISSING_FINGERPRINT for path in sources if Path(path).is_file()}
    for source, fingerprint in fingerprints.items():
        if fingerprint == MISSING_FINGERPRINT:
            raise create_missing_source_error(source, context.root)


def create_missing_source_error(source: str, workspace_directory: Path) -> InputError:
    """Return the error for a directory or table `source` whose pictures no longer exist."""
    return InputError(
        f"The pictures of {source} are missing, and this run needs them: restore them, or give "
        f"their location with `groundsight pictures SOURCE... -o {workspace_directory}`."
    )


def _fingerprint_local_sources(sources: Sequence[str]) -> dict[str, str]:
    from groundsight.pictures.directory import list_pictures

    paths = [Path(source) for source in sources if not is_online_source(source)]
    return {
        str(path): compute_combined_fingerprint(list_pictures(path) if path.is_dir() else [path])
        for path in paths
    }


def fingerprint_seeds(context: StageContext) -> dict[str, str]:
    """Return a fingerprint of the filter's seed pictures, if it has any."""
    if not (seeds := context.options.filtering.seeds):
        return {}
    from groundsight.picture_filter.seeds import compute_seed_fingerprints

    if Path(seeds).resolve() == context.root.resolve():
        raise InputError(f"`seeds` (--seeds) is the workspace itself, {seeds}: give street views.")
    return {"#seeds": compute_digest(compute_seed_fingerprints(Path(seeds)))}


def fingerprint_encoder(context: StageContext) -> dict[str, str]:
    """Return a fingerprint of the encoder's weights and precision."""
    return {"#encoder": context.executor.open_encoder(context.options.encoding).fingerprint}


def fingerprint_votes(context: StageContext) -> dict[str, str]:
    """Return a fingerprint of the uses that voters have confirmed."""
    return {"#votes": compute_digest(read_confirmed_uses(context.root))}


def fingerprint_model_and_votes(context: StageContext) -> dict[str, str]:
    """Return fingerprints of the votes and, if one is selected, of the trained model."""
    fingerprints = fingerprint_votes(context)
    if directory := ClassifyOptions(model=context.options.model).model_directory:
        from groundsight.training.serialization import read_model_card

        fingerprints["#model"] = read_model_card(directory).weights_sha256
    return fingerprints
