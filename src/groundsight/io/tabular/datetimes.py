"""Parsers for dates and times in ISO, locale, EXIF, Unix and Excel serial formats."""

import pandas as pd

from groundsight.errors import InputError

_DTYPE = "datetime64[us, UTC]"
_YEAR_LAST = r"^([0-9]{1,2})([./-]) ?([0-9]{1,2})[./-] ?([0-9]{4}|[0-9]{2})\b,?(.*)$"
_EPOCH_FORMATS = (
    (13, "ms", "unix"),
    (10, "s", "unix"),
    (5, "D", "1899-12-30"),
)  # digit count, unit, origin


def parse_datetimes(texts: pd.Series) -> pd.Series:
    """Parse strings to UTC timestamps, with null for unparsable values.

    Raises InputError if the order of day and month is ambiguous.
    """
    texts = texts.str.replace(r"^(\d{4})[:./](\d\d?)[:./]", r"\1-\2-", regex=True)
    texts = texts.str.replace(r"^(\d{8})[_ -](\d{6})$", r"\1T\2", regex=True)
    texts = texts.mask(
        is_year_last := texts.str.match(r"\d\d?[./-]"), _reorder_year_first(texts[is_year_last])
    )
    iso = texts.where(texts.str.match(r"\d{4}"))  # pandas would accept "now" and "today"
    times = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce").astype(_DTYPE)
    texts = texts[times.isna()]
    # Without a year and a month, the lenient parser would use the current ones.
    textual = texts[texts.str.contains(r"^\d{4}-\d|[A-Za-z]{3}.*\b\d{4}\b|\d-[A-Za-z]{3}-\d")]
    candidates = [pd.to_datetime(textual, format="mixed", utc=True, errors="coerce")]
    for digits, unit, origin in _EPOCH_FORMATS:
        offsets = texts[texts.str.fullmatch(rf"[0-9]{{{digits}}}([.,][0-9]+)?")]
        offsets = offsets.str.replace(",", ".").astype(float)
        candidates.append(pd.to_datetime(offsets, unit=unit, origin=origin, utc=True))
    for candidate in candidates:
        times = times.fillna(candidate.dt.round("ms").astype(_DTYPE).reindex(times.index))
    return times.where(times.dt.year.between(1826, 2199))  # 1826: the first photograph


def combine_date_and_time(dates: pd.Series | None, times: pd.Series) -> pd.Series:
    """Return date-time strings from a date column and a `time` column.

    `times` holds either times of day, which are joined to `dates`, or complete timestamps.
    """
    day_fractions = times[times.str.fullmatch(r"0[.,][0-9]+")].str.replace(",", ".").astype(float)
    clock = pd.to_datetime((day_fractions * 86_400).round(), unit="s").dt.strftime("%H:%M:%S")
    times = times.mask(times.index.isin(clock.index), clock)
    times = times.str.replace(r"^(\d\d?)h(\d\d)$", r"\1:\2", regex=True)
    is_time_of_day = times.str.match(r"\d\d?:\d\d")
    if dates is None:
        return times.mask(is_time_of_day)
    days = parse_datetimes(dates.dropna()).reindex(dates.index)
    formatted = days.dt.strftime("%Y-%m-%dT%H:%M:%S.%f").astype("str").fillna(dates)
    return formatted.mask(
        is_time_of_day & (days == days.dt.normalize()), formatted.str[:10] + " " + times
    )


def _reorder_year_first(texts: pd.Series) -> pd.Series:
    """Rewrite dates such as 24/06/2025 as year-month-day, inferring one order for all rows."""
    groups = texts.str.extract(_YEAR_LAST).dropna()
    first, second = groups[0].astype(int), groups[2].astype(int)
    day_first = (first > 12).any() or (groups[1] == ".").any()
    if day_first == (second > 12).any() and (first != second).any():
        row = (first != second).idxmax()
        raise InputError(
            f"row {row}: the date {texts[row][:60]!r} could be day first or month first; "
            "write taken_at like 2025-06-24."
        )
    day, month = (groups[0], groups[2]) if day_first else (groups[2], groups[0])
    with_century = ("20" + groups[3]).mask(groups[3] >= "69", "19" + groups[3])
    year = groups[3].mask(groups[3].str.len() == 2, with_century)
    return (year + "-" + month + "-" + day + groups[4]).reindex(texts.index).fillna(texts)
