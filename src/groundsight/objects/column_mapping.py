"""Detecting which footprint columns hold the id, the label, the kind, levels and tags."""

import logging
from collections.abc import Callable
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from groundsight.errors import InputError
from groundsight.objects.columns import convert_to_text, find_column, require_column
from groundsight.objects.feature_buffer import FILE_ORDER_COLUMN
from groundsight.objects.levels import GIVEN_LEVELS_COLUMN, parse_levels
from groundsight.objects.tags import (
    TagIndex,
    TagSchema,
    build_kind_column,
    has_tag,
    has_tag_value,
    parse_length_m,
)
from groundsight.options import FootprintOptions
from groundsight.taxonomy import ClassSet, load_classes

ID_COLUMNS = ("object_id", "id", "@id", "osm_id", "building_id", "uuid", "objectid", "gid", "fid")
_LABEL_COLUMNS = (
    *("label", "use", "class", "category", "function", "land_use", "landuse", "type"),
    *("usage", "fonction", "classe", "nutzung", "funktion", "klasse", "uso", "clase"),
)
_COLUMN_SYNONYMS = {
    "name": ("nom", "nombre"),
    "height": ("height_m", "hauteur", "höhe", "hoehe", "altura"),
    "building:levels": ("levels", "floors", "num_floors", "storeys", "stories", "building_l"),
}
# Unlike the synonyms of building:levels, these do not set `height_m`.
_OTHER_LEVELS_COLUMNS = (
    *("num_levels", "n_floors", "numfloors", "floor_count", "num_stories", "etages", "étages"),
    *("nb_etages", "nombre_d_etages", "niveaux", "geschosse", "geschosszahl", "etagen"),
    *("pisos", "plantas", "piani", "bouwlagen"),
)

logger = logging.getLogger(__name__)


class ColumnMapping:
    """The mapping of a layer's columns to attributes, inferred from a sample of values."""

    def __init__(
        self,
        sample: pd.DataFrame,
        path: Path,
        classes: ClassSet,
        options: FootprintOptions,
        fid_column: str | None,
    ) -> None:
        self._classes, self._tag_schema = classes, TagSchema(classes)
        self._tag_columns = {
            key: column
            for key in self._tag_schema.keys
            if (column := find_column(sample, [key, *_COLUMN_SYNONYMS.get(key, ())]))
        }
        for key, name, parse_value in (
            ("height", options.height_column, parse_length_m),
            ("building:levels", options.levels_column, parse_levels),
        ):
            if name:
                self._tag_columns[key] = _require_numeric_column(sample, name, path, parse_value)
        levels_column = self._tag_columns.get("building:levels") or find_levels_column(sample)
        if levels_column and not levels_column.lower().startswith(("building:", "building_l")):
            self._tag_columns[GIVEN_LEVELS_COLUMN] = levels_column
        self._height_ft_column = (
            None if "height" in self._tag_columns else find_column(sample, ["height_ft"])
        )
        self._kind_column = find_column(sample, ["kind"])
        self._label_column = _find_label_column(sample, path, classes, options.label_column)
        name = options.id_column
        self._way_id_column = None if name else find_column(sample, ["osm_way_id"])
        if not name:
            self._id_column = find_column(sample, ID_COLUMNS)
        elif name.lower() in (
            "fid",
            (fid_column or "").lower(),
        ):  # GeoPackage stores it as the row index
            self._id_column = find_column(sample, [name])
        else:
            self._id_column = require_column(sample, name, path)
        self.uses_feature_numbers = not (self._way_id_column or self._id_column)
        self.id_source = self._way_id_column or self._id_column or fid_column
        if not (self.id_source or name):
            logger.warning(
                "%s has no id column, so `object_id` is each feature's number in the file. To "
                "use a column, set `id_column` (`--id-column`).",
                path.name,
            )
        # The text columns whose values the objects table holds under the same name.
        self.adopted_columns = {
            column
            for column, source in (
                ("object_id", self._id_column),
                ("name", self._tag_columns.get("name")),
            )
            if source == column
        }

    def build_attribute_table(self, rows: gpd.GeoDataFrame) -> pd.DataFrame:
        """Return the OSM tags of `rows`, and the columns object_id, kind and given_label."""
        table = pd.DataFrame({FILE_ORDER_COLUMN: rows.index}, index=rows.index)
        for key, column in self._tag_columns.items():
            table[key] = convert_to_text(rows[column])
        if self._height_ft_column:
            table["height"] = convert_to_text(rows[self._height_ft_column]) + " ft"
        table["object_id"] = self._build_object_ids(rows)
        labels = (
            convert_to_text(rows[self._label_column])
            if self._label_column
            else pd.Series(None, rows.index, "str")
        )
        table["given_label"] = labels.map(_map_labels_to_classes(labels, self._classes)).astype(
            "str"
        )
        declared_kinds = convert_to_text(rows[self._kind_column]) if self._kind_column else None
        table["kind"] = _infer_kinds(table, declared_kinds, self._classes, self._tag_schema)
        return table

    def _build_object_ids(self, rows: gpd.GeoDataFrame) -> pd.Series:
        row_numbers = rows.index.to_series().astype("str")
        if self._way_id_column:  # the schema of OSM data converted by ogr2ogr
            relations = convert_to_text(rows.get("osm_id", row_numbers))
            ids = ("way/" + convert_to_text(rows[self._way_id_column])).fillna(
                "relation/" + relations
            )
        else:
            ids = convert_to_text(rows[self._id_column]) if self._id_column else row_numbers
        return ids.fillna("row/" + row_numbers)


def find_levels_column(table: pd.DataFrame) -> str | None:
    """Return the column of `table` whose name is a known one for the number of levels."""
    names = ["building:levels", *_COLUMN_SYNONYMS["building:levels"], *_OTHER_LEVELS_COLUMNS]
    return find_column(table, names)


def _require_numeric_column(
    sample: pd.DataFrame, name: str, path: Path, parse_value: Callable[[str], float]
) -> str:
    """Return column `name`. Raise InputError if it has values, but `parse_value` accepts none."""
    column = require_column(sample, name, path)
    texts = convert_to_text(sample[column]).dropna().unique()
    if len(texts) and not any(parse_value(text) > 0 for text in texts):
        raise InputError(
            f"Column {column!r} of {path} has no positive number (it has {texts[0]!r}): check "
            "`levels_column` (`--levels-column`) and `height_column` (`--height-column`)."
        )
    return column


def _map_labels_to_classes(texts: pd.Series, classes: ClassSet) -> dict[str, str]:
    return {
        text: use_class.name
        for text in texts.dropna().unique()
        if (use_class := classes.find(text))
    }


def _find_label_column(
    sample: pd.DataFrame, path: Path, classes: ClassSet, name: str | None
) -> str | None:
    """Return column `name`, or else the first of `_LABEL_COLUMNS`, if it contains a class name."""
    default_columns = (find_column(sample, [candidate]) for candidate in _LABEL_COLUMNS)
    for column in [require_column(sample, name, path)] if name else filter(None, default_columns):
        texts = convert_to_text(sample[column]).dropna()
        known = _map_labels_to_classes(texts, classes)
        unknown = ", ".join([repr(text) for text in texts.unique() if text not in known][:5])
        problem = f"Column {column!r} of {path} has labels that are not in the class set: {unknown}"
        if name and unknown and not known:
            raise InputError(
                f"{problem}; pass a class file that defines them as `classes` (`--classes`)."
            )
        if unknown and (known or column.lower() == "label"):
            logger.warning("%s. They are ignored.", problem)
        if known:
            return column
    return None


def _infer_kinds(
    table: pd.DataFrame, declared_kinds: pd.Series | None, classes: ClassSet, tag_schema: TagSchema
) -> pd.Series:
    """Return each row's kind: "building", unless its declared kind, label or tags differ."""
    use_classes = [*classes.classes, *load_classes("urban").classes]
    site_classes = [use_class for use_class in use_classes if use_class.applies_to == ("site",)]
    site_class_names = {
        use_class.name for use_class in classes.classes if use_class in site_classes
    }
    site = table["given_label"].isin(site_class_names).to_numpy() | TagIndex(
        site_classes
    ).compute_match_mask(table)
    neither = np.zeros(len(table), dtype=bool)
    if "building" in table:  # an OSM export, in which buildings are tagged explicitly
        site |= has_tag_value(table.assign(kind=tag_schema.infer_kinds(table)), "kind", "site")
        for key in ("landuse", "leisure", "natural", "building:part"):
            neither |= has_tag(table, key)
        neither |= has_tag_value(table, "building", "no")
    building = has_tag(table, "building") | ~(site | neither)
    if declared_kinds is not None:
        kinds = declared_kinds.to_frame("kind")
        is_site = has_tag_value(kinds, "kind", "site", "sites")
        building = (building & ~is_site) | has_tag_value(kinds, "kind", "building", "buildings")
        site |= is_site
    return build_kind_column(building, site & bool(classes.for_kind("site")), table.index)
