"""Every option of the stages. A workspace remembers the last value of each."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, is_dataclass
from enum import StrEnum
from typing import Any

from groundsight.options import (
    DEFAULT_CLASSES,
    ClassifyOptions,
    EncoderOptions,
    FootprintOptions,
    LinkOptions,
)
from groundsight.picture_filter.options import FilterOptions
from groundsight.pictures.sources import SourceOptions
from groundsight.taxonomy import ClassSet, load_classes
from groundsight.workspace import Workspace


class FilterScope(StrEnum):
    """The pictures that the filter applies to. Street services are never filtered."""

    NONE = "none"
    SOCIAL = "social"
    SOCIAL_AND_LOCAL = "social and local"


@dataclass(frozen=True)
class Settings:
    """Paths are absolute, and areas are hexadecimal WKB in WGS 84."""

    map_file: str = ""  # empty until `objects` has been configured
    is_map_downloaded: bool = False
    area: str | None = None
    near_pictures: bool = False  # read only the objects around the pictures
    footprints: FootprintOptions = field(default_factory=FootprintOptions)
    classes: ClassSet = field(default_factory=lambda: load_classes(DEFAULT_CLASSES))
    class_file: str | None = None

    picture_sources: tuple[str, ...] = ()  # paths, and online sources as "NAME:" or "NAME:FILE"
    picture_area: str | None = None
    sourcing: SourceOptions = field(default_factory=SourceOptions)

    filter_scope: FilterScope = FilterScope.NONE
    filtering: FilterOptions = field(default_factory=FilterOptions)
    filter_encoding: EncoderOptions = field(default_factory=EncoderOptions)

    linking: LinkOptions = field(default_factory=LinkOptions)
    encoding: EncoderOptions = field(default_factory=EncoderOptions)
    max_views: int = ClassifyOptions.max_views
    model: str | None = None
    min_confidence: float = ClassifyOptions.min_confidence

    def serialize(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the fields `names` as they are stored in workspace.json."""
        values = {name: getattr(self, name) for name in names}
        return dict(json.loads(json.dumps(values, default=_convert_to_json)))


def _convert_to_json(value: Any) -> object:
    if isinstance(value, ClassSet):
        return value.model_dump(mode="json")
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


_PARSERS: dict[str, Callable[[Any], object]] = {
    "footprints": lambda stored: FootprintOptions(**stored),
    "classes": ClassSet.model_validate,
    "picture_sources": tuple,
    "sourcing": lambda stored: SourceOptions(**stored),
    "filter_scope": FilterScope,
    "filtering": lambda stored: FilterOptions(**stored),
    "filter_encoding": lambda stored: EncoderOptions(**stored),
    "linking": lambda stored: LinkOptions(**stored),
    "encoding": lambda stored: EncoderOptions(**stored),
}


def load_settings(workspace: Workspace, **changes: Any) -> Settings:
    """Return the options that the stages of `workspace` last ran with, updated by `changes`."""
    stored = {k: v for k, v in workspace.get_last_options().items() if k not in changes}
    return Settings(**_parse_options(stored), **changes)


def complete_options(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stage's `stored` options with the defaults of the fields that were added since."""
    return Settings(**_parse_options(stored)).serialize(stored)


def _parse_options(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _PARSERS[name](value) if name in _PARSERS else value for name, value in stored.items()
    }
