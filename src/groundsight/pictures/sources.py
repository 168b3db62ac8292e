"""The registry of online sources, and parsing of source arguments. Imports nothing heavy."""

import calendar
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from groundsight._typing import AnyPath
from groundsight.errors import InputError
from groundsight.workspace.layout import MANIFEST


@dataclass(frozen=True)
class RegistryEntry:
    """The properties of an online source that are needed without importing its module."""

    is_social: bool = False  # its photos have arbitrary subjects, so `map` filters them
    dump_name_pattern: str = ""  # for a source read from a local dump: regex of its file name


# Each key is also the name of a module in pictures/services.
ONLINE_SOURCES = {
    "panoramax": RegistryEntry(),
    "mapillary": RegistryEntry(),
    "streetview": RegistryEntry(),
    "commons": RegistryEntry(is_social=True),
    "flickr": RegistryEntry(is_social=True),
    "yfcc100m": RegistryEntry(
        is_social=True, dump_name_pattern=r"yfcc100m[^.]*(\.tsv|\.txt)?(\.bz2|\.gz)?"
    ),
}
SOCIAL_SOURCES = frozenset(name for name, entry in ONLINE_SOURCES.items() if entry.is_social)

_DATE_PATTERN = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?")


@dataclass(frozen=True)
class OnlineSource:
    """A parsed reference to an entry of ONLINE_SOURCES."""

    name: str
    dump_path: Path | None = None  # local file that lists the pictures, instead of an API search

    def __str__(self) -> str:
        return f"{self.name}:{self.dump_path or ''}"


AnySource = AnyPath | OnlineSource


@dataclass(frozen=True)
class SourceOptions:
    """Options for listing pictures and for paid sources.

    Attributes:
        since: Earliest capture date, inclusive, such as "2020", "2020-06" or "2020-06-21". None
            sets no limit.
        until: Latest capture date, inclusive, in the same formats. A year or month extends to its
            last day.
        streetview_licence: Whether you hold a licence that allows mapping from Google Street View.
            That source requires it.
        streetview_cap_usd: Maximum Street View spending in US dollars, summed over all runs in one
            workspace. That source requires it.

    Raises:
        InputError: A date is invalid, `since` is after `until`, or `streetview_cap_usd` is negative
            or not finite.
    """

    since: str | None = None
    until: str | None = None
    streetview_licence: bool = False
    streetview_cap_usd: float | None = None

    def __post_init__(self) -> None:
        first, last = self.date_range
        if first and last and first > last:
            raise InputError(
                f"`since` (`--since`) {self.since} is after `until` (`--until`) {self.until}. Swap "
                "them."
            )
        if not 0 <= (self.streetview_cap_usd or 0) < math.inf:
            raise InputError(
                "`streetview_cap_usd` (`--streetview-cap-usd`) must be finite and at least 0, got "
                f"{self.streetview_cap_usd}."
            )

    @property
    def date_range(self) -> tuple[date | None, date | None]:
        """The first and last day of the range, inclusive; None for an open end."""
        return _parse_date_range("since", self.since)[0], _parse_date_range("until", self.until)[1]


def _parse_date_range(parameter: str, value: str | None) -> tuple[date | None, date | None]:
    """Return the first and last day of the year, month or day that `value` names."""
    if value is None:
        return None, None
    try:
        if not (match := _DATE_PATTERN.fullmatch(str(value).strip())):
            raise ValueError
        year, month, day = match.groups()
        first = date(int(year), int(month or 1), int(day or 1))
    except ValueError:
        raise InputError(
            f"`{parameter}` (`--{parameter}`) must be a date such as 2020, 2020-06 or 2020-06-21, "
            f"got {value!r}."
        ) from None
    last_month = int(month or 12)
    last_day = int(day or calendar.monthrange(first.year, last_month)[1])
    return first, date(first.year, last_month, last_day)


def is_online_source(source: str) -> bool:
    """Return whether `source`, the string form of a resolved source, is online."""
    return source.partition(":")[0] in ONLINE_SOURCES


def resolve_sources(sources: AnySource | Sequence[AnySource]) -> list[Path | OnlineSource]:
    """Parse `sources` into absolute paths and online sources, without duplicates.

    Raises InputError if a path does not exist, or a name is ambiguous or malformed.
    """
    if isinstance(sources, str) or not isinstance(sources, Sequence):
        sources = [sources]
    return list(dict.fromkeys(map(_parse_source, sources)))


def _parse_source(value: AnySource) -> Path | OnlineSource:
    if isinstance(value, OnlineSource):
        return value
    name, colon, dump_path = value.partition(":") if isinstance(value, str) else ("", "", "")
    name = name.lower()
    if name not in ONLINE_SOURCES:
        path = _require_existing_path(value)
        for name, entry in ONLINE_SOURCES.items():
            if re.fullmatch(entry.dump_name_pattern, path.name, re.IGNORECASE) and path.is_file():
                return OnlineSource(name, path)
        return path
    if not colon and Path(value).is_dir() and not Path(value, MANIFEST).exists():
        raise InputError(
            f"Picture source '{value}' is both a directory and an online source. Write ./{value} "
            f"for the directory, or {name}: for the online source."
        )
    requires_dump = ONLINE_SOURCES[name].dump_name_pattern
    if requires_dump and not dump_path:
        raise InputError(f"Picture source '{name}' needs a local dump file. Write {name}:FILE.")
    if dump_path and not requires_dump:
        raise InputError(
            f"Picture source '{name}' takes no argument, got {dump_path!r}. To use another server, "
            f"set GROUNDSIGHT_{name.upper()}_URL."
        )
    return OnlineSource(name, _require_existing_path(dump_path) if dump_path else None)


def _require_existing_path(value: AnyPath) -> Path:
    path = Path(value).expanduser().absolute()
    if not path.exists():
        raise InputError(
            f"Picture source {path} does not exist. Check the path, or name one of "
            f"{', '.join(ONLINE_SOURCES)}."
        )
    return path
