"""Labelling of areas from their tags, names and contained points.

`ClassSet.labelling` selects one of three rules for combining these sources.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from groundsight.geometry.morton import compute_morton_codes
from groundsight.objects.name_matching import NameMatcher
from groundsight.objects.polygons import unpack_bounds, unpack_shapes
from groundsight.objects.tags import TagIndex, has_tag_value
from groundsight.taxonomy import ClassSet

# Keys for function precede keys for building type: a restaurant in a church is a restaurant.
# Keys that occur only in a user's class file precede all of these.
_KEY_PRIORITY = (
    *("amenity", "shop", "tourism", "healthcare", "office", "leisure", "railway", "aeroway"),
    *("building:use", "building", "historic", "man_made", "power", "landuse", "natural"),
)
_FUNCTION_KEYS = ("building", "amenity", "shop")


def label_areas(
    areas: pd.DataFrame, packed: pa.Table, points: pa.Table, classes: ClassSet
) -> pd.DataFrame:
    """Return the columns label, label_source and other_labels for the labelled rows of `areas`.

    `areas` holds the tags, `packed` the shapes of the same rows, and `points` the tagged points
    near them.
    """
    candidates = [
        _build_label_candidates(areas.get("given_label", pd.Series(dtype="str")), "column")
    ]
    for kind in ("building", "site"):
        kind_areas = areas[has_tag_value(areas, "kind", kind)]
        if kind_areas.empty:
            continue
        use_classes = classes.for_kind(kind)
        tag_index = TagIndex(use_classes)
        if classes.labelling == "tags-agree":
            keys = _FUNCTION_KEYS if kind == "building" else None
            candidates.append(
                _select_unambiguous_candidates(_match_tags(kind_areas, tag_index, keys))
            )
            continue
        from_tags = _match_tags(kind_areas, tag_index)
        from_names = _match_names(kind_areas, NameMatcher(use_classes))
        if classes.labelling == "name-first":
            candidates += [
                from_names,
                _select_unambiguous_candidates(
                    from_tags[~from_tags["row"].isin(from_names["row"])]
                ),
            ]
            continue
        candidates.append(from_tags)
        if kind == "building":
            candidates.append(
                _match_contained_points(kind_areas.index, packed, points, tag_index, from_names)
            )
        candidates.append(from_names)
    return _resolve_labels(pd.concat(candidates, ignore_index=True))


def _build_label_candidates(labels: pd.Series, source: str) -> pd.DataFrame:
    """Return one candidate per non-null label, with the columns row, label and source."""
    labels = labels.dropna()
    rows = labels.index.to_numpy(dtype=np.int64)
    return pd.DataFrame({"row": rows, "label": labels.astype("str").array, "source": source})


def _match_tags(
    table: pd.DataFrame, tag_index: TagIndex, keys: tuple[str, ...] | None = None
) -> pd.DataFrame:
    """Return the candidates from each row's tags, in order of key priority."""
    keys = keys or (*(key for key in tag_index.keys if key not in _KEY_PRIORITY), *_KEY_PRIORITY)
    rows, labels = [np.empty(0, np.intp)], [pa.array([], pa.string())]
    for key in (key for key in keys if key in table):
        codes, values = pd.factorize(table[key])
        classes_by_value = [
            tag_index.find_classes(key.removesuffix(":use"), value) for value in values.tolist()
        ]
        classes_by_row = pa.array(classes_by_value, pa.list_(pa.string())).take(
            pa.array(codes, mask=codes < 0)
        )
        rows.append(pc.list_parent_indices(classes_by_row).to_numpy())
        labels.append(classes_by_row.flatten())
    matched_labels = pa.concat_arrays(labels).to_pandas()
    return _build_label_candidates(
        matched_labels.set_axis(table.index[np.concatenate(rows)]), "tag"
    )


def _match_names(areas: pd.DataFrame, matcher: NameMatcher) -> pd.DataFrame:
    names = areas.get("name", pd.Series(dtype="str")).dropna()
    return _build_label_candidates(
        names.map({name: matcher.find_label(name) for name in names.unique()}), "name"
    )


def _match_contained_points(
    buildings: pd.Index,
    packed: pa.Table,
    points: pa.Table,
    tag_index: TagIndex,
    name_candidates: pd.DataFrame,
) -> pd.DataFrame:
    """Return the candidates from the points inside each building.

    A class that matches the building's name comes first, then the others by descending count.
    """
    point_candidates = _match_tags(points.to_pandas(), tag_index).drop_duplicates("row")
    lon, lat = (points[axis].to_numpy()[point_candidates["row"]] for axis in ("lon", "lat"))
    # Prefilter, which excludes most buildings: the Morton code of a point inside a bounding box
    # lies between the codes of the box's corners.
    morton_codes, bounds = (
        np.sort(compute_morton_codes(lon, lat)),
        unpack_bounds(packed)[:, buildings],
    )
    first, last = compute_morton_codes(*bounds[:2]), compute_morton_codes(*bounds[2:])
    buildings = buildings[
        morton_codes.searchsorted(first) < morton_codes.searchsorted(last, "right")
    ]
    shapes = unpack_shapes(packed.select(["geometry"]).take(buildings.to_numpy()))
    building_indices, point_indices = shapely.STRtree(shapely.points(lon, lat)).query(shapes)
    hits = shapely.intersects_xy(shapes[building_indices], lon[point_indices], lat[point_indices])
    labels = (
        point_candidates["label"]
        .iloc[point_indices[hits]]
        .set_axis(buildings[building_indices[hits]])
    )
    counts = (
        _build_label_candidates(labels, "point")
        .groupby(["row", "label", "source"], as_index=False)
        .size()
    )
    counts = counts.merge(name_candidates[["row", "label"]].assign(named=1), how="left")
    ordered = counts.sort_values(["named", "size"], ascending=False, kind="stable")
    return ordered[["row", "label", "source"]]


def _select_unambiguous_candidates(candidates: pd.DataFrame) -> pd.DataFrame:
    distinct = candidates.drop_duplicates(["row", "label"])
    return distinct[~distinct["row"].duplicated(keep=False)]


def _resolve_labels(candidates: pd.DataFrame) -> pd.DataFrame:
    """Use each row's first candidate as its label, and further ones as `other_labels`."""
    candidates = candidates.drop_duplicates(["row", "label"])
    is_subsequent = candidates["row"].duplicated()
    labels = candidates[~is_subsequent].set_index("row").rename(columns={"source": "label_source"})
    others = candidates[is_subsequent]
    first_source = others["row"].map(labels["label_source"])
    # The object's own tag suppresses a label from its name; a contained point does not.
    is_secondary = (first_source == "point") | (
        (first_source == "tag") & (others["source"] != "name")
    )
    others = others[is_secondary]
    joined = (others["label"] + ";").astype(object).groupby(others["row"]).sum()
    return labels.assign(other_labels=joined.astype("str").str.removesuffix(";"))
