"""Header row detection, and the mapping from header names to canonical column names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from groundsight.errors import InputError

MAX_COLUMNS = 5000  # exiftool writes several hundred per camera model
HEADER_SEARCH_ROWS = 50

_SYNONYMS = {
    "path": "file filename filepath sourcefile image imagepath imagename imagefile photo "
    "photopath photoname picture datei dateiname bild pfad fichier nomdufichier nomfichier "
    "chemin archivo nombredearchivo nombredelarchivo ruta imagen foto",
    "lon": "longitude long lng gpslongitude gpslon gpslong x längengrad longitud",
    "lat": "latitude gpslatitude gpslat y breitengrad latitud",
    "heading": "bearing azimuth azimut direction compass compassangle compassheading "
    "compassbearing cameraheading trueheading gpsimgdirection blickrichtung richtung cap "
    "rumbo acimut",
    "lon_ref": "gpslongituderef",
    "lat_ref": "gpslatituderef",
    "heading_ref": "gpsimgdirectionref",
    "hfov": "fov fieldofview horizontalfov",
    "taken_at": "date datetime timestamp capturedat datetaken datetimeoriginal datum fecha",
    "time": "timeofday uhrzeit heure hora",
    "author": "photographer artist creator auteur photographe autor fotograf fotógrafo urheber",
    "licence": "license lizenz licencia",
    "label": "class category",
    "picture_id": "photoid imageid",
    "sequence_id": "sequence",
} | dict.fromkeys(["object_id", "projection", "vfov", "pitch", "indoor", "source", "url"], "")
KNOWN_COLUMNS = frozenset(_SYNONYMS)
_COLUMN_BY_SYNONYM = {
    synonym: name
    for name, synonyms in _SYNONYMS.items()
    for synonym in (name.replace("_", ""), *synonyms.split())
} | dict.fromkeys(["wkt", "wktgeom", "geometry", "geometrywkt", "geom", "thegeom"], "wkt")
_COLUMNS_WITH_UNITS = ("lon", "lat", "heading", "hfov", "vfov", "pitch", "taken_at")
_UNITS = {"heading": "degrees from true north", "taken_at": "UTC"}
_UNIT_SUFFIX = re.compile(
    r"[\s,_(\[]+((in|en) )?"
    r"(°|deg|degrees|degr[ée]s|grados|decimal( degrees)?|dd|dms|wgs ?84|utc|true( north)?)"
    r"[)\]]?$"
)
# Other exiftool tags differ from the columns of the same name: FOV ignores the orientation.
_EXIFTOOL_TAGS = re.compile(
    "SourceFile|GPS(Latitude|Longitude|ImgDirection)(Ref)?|DateTimeOriginal|Artist|Label|Heading"
)


def normalize_header(header: str) -> str:
    """Return `header` in lower case without a unit suffix or punctuation other than delimiters."""
    return re.sub(r"[^\w,;|\t]|_", "", _UNIT_SUFFIX.sub("", header[:80].strip().lower()))


def find_known_columns(row: Sequence[str]) -> set[str]:
    """Return the canonical column names that the cells of `row` map to."""
    return {
        name
        for cell in row[:MAX_COLUMNS]
        if (name := _COLUMN_BY_SYNONYM.get(normalize_header(cell)))
    }


def find_header_row(rows: Iterable[Sequence[str]], required: Sequence[str]) -> int | None:
    """Return the index of the row that names all `required` columns, or None."""
    names = [find_known_columns(row) for row in rows]
    candidates = [index for index, columns in enumerate(names) if columns.issuperset(required)]
    # A title row can contain a column name too, but the header contains more.
    return max(candidates, key=lambda index: len(names[index]), default=None)


def resolve_column_names(header: Sequence[str], used: Iterable[str]) -> list[str]:
    """Return the canonical name of each column that is in `used`, else its original name.

    Raises InputError for too many columns, an unsupported unit or two columns of one name.
    """
    if len(header) > MAX_COLUMNS:
        raise InputError(f"it has over {MAX_COLUMNS:,} columns; remove some.")
    cells, used = [cell.strip() for cell in header], set(used)
    lowercase_cells = {cell.lower() for cell in cells}
    from_exiftool = "SourceFile" in cells and bool({"FileName", "FOV"} & {*cells})
    unpaired_axis = (
        lowercase_cells & {"x", "y"} if len(find_known_columns(cells) & {"lon", "lat"}) == 1 else ()
    )
    names = []
    for cell in cells:
        name = _COLUMN_BY_SYNONYM.get(normalize_header(cell))
        base_name = _COLUMN_BY_SYNONYM.get(normalize_header(re.split(r"[(\[]", cell)[0]))
        if (
            name is None
            and base_name in used
            and base_name in _COLUMNS_WITH_UNITS
            and base_name not in lowercase_cells
        ):
            unit = _UNITS.get(base_name, "degrees")
            raise InputError(f"convert {cell[:60]!r} to {unit}, and rename it to {base_name}.")
        # An exact name takes precedence: next to `lon`, a column `x` is not the longitude.
        is_shadowed = cell.lower() != name and name in lowercase_cells
        is_unrelated = cell.lower() in unpaired_axis or (
            from_exiftool and not _EXIFTOOL_TAGS.fullmatch(cell)
        )
        names.append(
            name if name and name in used and not is_shadowed and not is_unrelated else cell
        )
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            duplicates = [repr(c[:60]) for c, n in zip(cells, names, strict=True) if n == name]
            raise InputError(
                f"the columns {duplicates[0]} and {duplicates[1]} both give {name[:60]!r}; "
                "rename one."
            )
    return names
