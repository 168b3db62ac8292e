"""Parsers for angles, coordinates and headings. Each returns null for an unparsable value."""

import re

import pandas as pd

_POINT_NAMES = """N NbE NNE NEbN NE NEbE ENE EbN E EbS ESE SEbE SE SEbS SSE SbE
    S SbW SSW SWbS SW SWbW WSW WbS W WbN WNW NWbW NW NWbN NNW NbW"""
COMPASS_POINTS = {name: index * 11.25 for index, name in enumerate(_POINT_NAMES.upper().split())}

_NUMBER = r"([0-9]+(?:\.[0-9]+)?)"
_MINUTE_MARKS = r"""['"`\u2019\u201d\u2032\u0301\s]"""  # ASCII and typographic variants
_SEXAGESIMAL = re.compile(
    rf"^([-+]?){_NUMBER}(?:(?:\s*(?:[°\u030a:]|deg(?:rees)?)\s*|o\s*|\s+)"
    rf"(?:{_NUMBER}(?:(?:{_MINUTE_MARKS}+|:)(?:{_NUMBER}{_MINUTE_MARKS}*)?)?)?)?$",
    re.IGNORECASE,
)
_ANGLE_WITH_LETTERS = re.compile(r"^([NESW]{0,3})\s*(.*?)\s*([NESW]{0,3})$", re.DOTALL)


def parse_degrees(texts: pd.Series) -> pd.Series:
    """Parse decimal or sexagesimal angles, such as 12.5, 12,5°, 12°30' or 12 30 0, to degrees."""
    # Angles are below 1000, so a comma is always a decimal separator.
    texts = texts.str.replace(",", ".").str.replace("[\u2212\u2013]", "-", regex=True)
    texts = texts.str.lstrip("'")
    is_decimal = texts.str.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
    # A capital O is west in French and east in German, and never a degree sign.
    groups = texts[~is_decimal & ~texts.str.endswith("O")].str.extract(_SEXAGESIMAL)
    degrees, minutes, seconds = (groups[index].astype(float) for index in (1, 2, 3))
    angles = degrees + minutes.fillna(0) / 60 + seconds.fillna(0) / 3600
    has_inner_fraction = (minutes.notna() & (degrees % 1 > 0)) | (
        seconds.notna() & (minutes % 1 > 0)
    )
    angles = angles.mask(has_inner_fraction | (minutes >= 60) | (seconds > 60))
    angles = texts.where(is_decimal).astype(float).fillna(angles.mask(groups[0] == "-", -angles))
    return angles.where(angles.abs() < 1e12)


def parse_coordinates(texts: pd.Series, hemispheres: str) -> pd.Series:
    """Parse latitudes or longitudes, with an optional hemisphere letter, to signed degrees.

    `hemispheres` holds the positive and the negative letter: "NS" or "EW".
    """
    numeric = parse_degrees(texts)
    prefix, angles, suffix = _split_compass_letters(texts[numeric.isna()])
    hemisphere = prefix + suffix
    positive = angles.where((hemisphere == hemispheres[0]) & (angles >= 0))
    return numeric.fillna(positive.mask(hemisphere == hemispheres[1], -angles.abs()))


def extract_hemispheres(texts: pd.Series) -> pd.Series:
    """Return the hemisphere letter of each coordinate, or "" if it has none."""
    prefix, _, suffix = _split_compass_letters(texts)
    return prefix + suffix


def parse_headings(texts: pd.Series) -> pd.Series:
    """Parse headings such as 47, NE, north-east, 47° NE or the quadrant N 47° E to degrees."""
    numeric = parse_degrees(texts)
    texts = _abbreviate_compass_words(texts[numeric.isna()])
    points = texts.str.replace(r"[\s-]", "", regex=True).map(COMPASS_POINTS).astype(float)
    prefix, angles, suffix = _split_compass_letters(texts)
    deviation = (angles - suffix.map(COMPASS_POINTS).astype(float) + 180) % 360 - 180
    consistent = angles.where((prefix == "") & (deviation.abs() <= 45))
    sign = (prefix + " " + suffix).map({"N E": 1, "S E": -1, "S W": 1, "N W": -1}).astype(float)
    quadrant = (180 * (prefix == "S") + sign * angles.where(angles.between(0, 90))) % 360
    return numeric.fillna(points.fillna(consistent).fillna(quadrant))


def _abbreviate_compass_words(texts: pd.Series) -> pd.Series:
    texts = texts.str.replace(r"(\d)o", r"\1°", regex=True).str.upper()
    for word in ("NORTH", "EAST", "SOUTH", "WEST"):
        texts = texts.str.replace(word, word[0])
    return texts


def _split_compass_letters(texts: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Return the compass letters before each angle, the angle, and the letters after it."""
    groups = _abbreviate_compass_words(texts).str.extract(_ANGLE_WITH_LETTERS).astype("str")
    return groups[0], parse_degrees(groups[1]), groups[2]
