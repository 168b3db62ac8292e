"""Validating the public functions' arguments and converting them into pipeline settings."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groundsight._typing import AnyPath
from groundsight.errors import InputError
from groundsight.options import (
    ClassifyOptions,
    EncoderOptions,
    FootprintOptions,
    resolve_model_path,
)
from groundsight.picture_filter.options import FilterOptions
from groundsight.pictures.sources import AnySource, OnlineSource, SourceOptions, resolve_sources
from groundsight.pipeline.settings import FilterScope, load_settings
from groundsight.taxonomy import BUILT_IN_CLASS_SETS, ClassesInput, ClassSet, load_classes
from groundsight.workspace import Workspace

if TYPE_CHECKING:
    from groundsight.objects.area import ExtentInput

type AreaInput = AnyPath | ExtentInput
type SettingChanges = dict[str, Any]  # values for fields of `Settings`


def resolve_existing_file(path: AnyPath) -> Path:
    """Return the absolute `path`. Raise InputError if it does not exist."""
    absolute_path = Path(path).expanduser().absolute()
    if not absolute_path.exists():
        raise InputError(f"There is no file {absolute_path}: check the path.")
    return absolute_path


def resolve_area_wkb(area: AreaInput | None, map_file: Path | None = None) -> str | None:
    """Return `area` as hexadecimal WKB. A place name is looked up in `map_file` first."""
    if area is None:
        return None
    from groundsight.objects.area import resolve_area

    return str(resolve_area(area, map_file).wkb_hex)


def record_area_file(workspace: Workspace, stage: str, area: AreaInput | None) -> None:
    """Protect `area` from being overwritten, if it names a file."""
    if isinstance(area, str | PathLike):
        workspace.record_input(f"{stage}_area", Path(str(area).strip()))


def configure_objects(
    source: AnyPath | None,
    classes: ClassesInput,
    footprints: FootprintOptions | None,
    area: AreaInput | None,
) -> SettingChanges:
    """Return the settings of the `objects` stage. Without `source`, a map is downloaded."""
    map_file, class_set = resolve_existing_file(source) if source else None, load_classes(classes)
    if map_file is None and area is None:
        raise InputError("Say where the buildings come from with --area, --osm or --objects.")
    area_wkb = resolve_area_wkb(area, map_file)
    return {
        "map_file": str(map_file or _download_map(area_wkb, class_set)),
        "is_map_downloaded": map_file is None,
        "area": area_wkb,
        "footprints": footprints or FootprintOptions(),
        "classes": class_set,
        "class_file": _get_class_file(classes),
    }


def configure_classes(workspace: Workspace, classes: ClassesInput | None) -> SettingChanges:
    """Return the settings that relabel a workspace's objects with `classes`.

    Without `classes`, the workspace's own class file is read again, since it may have been edited.
    """
    workspace.require_stage("objects")
    settings, changes = load_settings(workspace), dict[str, Any]()
    if classes is None and settings.class_file and Path(settings.class_file).exists():
        classes = settings.class_file
    if classes is not None and (class_set := load_classes(classes)) != settings.classes:
        changes = {"classes": class_set, "class_file": _get_class_file(classes)}
    if settings.is_map_downloaded and (changes or not workspace.is_stage_complete("objects")):
        # A download holds only the tags that its class set needs.
        map_file = _download_map(settings.area, changes.get("classes", settings.classes))
        changes["map_file"] = str(map_file)
    return changes


def configure_pictures(
    sources: AnySource | Sequence[AnySource] | None, options: SourceOptions | None
) -> SettingChanges:
    """Return the settings of the `pictures` stage. Raise InputError if a source lacks its key."""
    resolved_sources = [] if sources is None else resolve_sources(sources)
    if sources is not None and not resolved_sources:
        raise InputError("`pictures` is empty: give a source, or None to map without pictures.")
    options = options or SourceOptions()
    for source in resolved_sources:
        if isinstance(source, OnlineSource):
            from groundsight.pictures.services.base import load_source_class

            load_source_class(source.name).check_access(options)
    return {
        "picture_sources": tuple(map(str, resolved_sources)),
        "picture_area": None,
        "sourcing": options,
    }


def configure_filter(
    scope: FilterScope, options: FilterOptions | None, encoding: EncoderOptions | None
) -> SettingChanges:
    """Return the settings of the `filter` stage. Raise InputError if it needs a missing extra."""
    if scope == FilterScope.NONE:
        options, encoding = FilterOptions(), EncoderOptions()
    else:
        options, encoding = options or FilterOptions(), encoding or EncoderOptions()
        options.check_extras()
        encoding.check_extras()
    # Paths become absolute, since a later command may rerun the stage from another directory.
    seeds = options.seeds and str(Path(options.seeds).expanduser().absolute())
    return {
        "filter_scope": scope,
        "filtering": replace(options, seeds=seeds, detector=resolve_model_path(options.detector)),
        "filter_encoding": encoding.resolve_paths(),
    }


def configure_classification(
    options: ClassifyOptions | None, encoding: EncoderOptions | None
) -> SettingChanges:
    """Return the settings of the stages from `encode_views` on."""
    options, encoding = options or ClassifyOptions(), encoding or EncoderOptions()
    encoding.check_extras()
    return {
        "encoding": encoding.resolve_paths(),
        "max_views": options.max_views,
        "model": options.model and str(options.model_directory or options.model),
        "min_confidence": options.min_confidence,
    }


def read_model_classes(model: AnyPath | None) -> ClassSet | None:
    """Return the class set of the trained model in the directory `model`, if one is given."""
    if not (directory := ClassifyOptions(model=model).model_directory):
        return None
    from groundsight.training.serialization import read_model_card

    return read_model_card(directory).classes


def _download_map(area_wkb: str | None, classes: ClassSet) -> Path:
    import shapely

    from groundsight.objects.download.map_file import map_file_for

    return map_file_for(shapely.from_wkb(area_wkb), classes)


def _get_class_file(classes: ClassesInput) -> str | None:
    if not isinstance(classes, str | PathLike) or str(classes).lower() in BUILT_IN_CLASS_SETS:
        return None
    return str(resolve_existing_file(classes))
