"""Serialisation of the map's symbology as QML, the QGIS style format."""

from xml.etree.ElementTree import Element, SubElement, tostring

from PIL import ImageColor

from groundsight.outputs.symbology import (
    UNLISTED_COLOUR,
    UNSEEN_FILL,
    UNSEEN_OUTLINE,
    FillStyle,
    LegendEntry,
    compute_tint,
    compute_tint_outline,
)

# Class names are only compared with this expression's result, so they need no escaping here.
CATEGORY_EXPRESSION = (
    """CASE WHEN "final_use" IS NULL THEN 'none' ELSE CASE """
    """WHEN "final_use_source" = 'context' THEN 'estimated' """
    """WHEN "final_use_source" = 'picture' THEN "status" """
    """WHEN "final_use_source" = 'label' AND "status" = 'mapped' AND NOT "agrees_with_osm" """
    """THEN 'disputed' ELSE 'known' END || ':' || "final_use" END"""
)

type _FillProperties = dict[str, str]
type _Category = tuple[str, str, list[_FillProperties]]  # value, label and symbol layers


def build_style_qml(entries: list[LegendEntry], confidence_kind: str) -> str:
    """Return a QML style with a category per `final_use` and source, labelled with its count.

    `confidence_kind` ("score" or "probability") appears in the labels of uncertain categories.
    """
    no_use_fill = _build_fill(_format_rgba(UNSEEN_FILL, 150), _format_rgba(UNSEEN_OUTLINE))
    categories = [
        *(category for entry in entries for category in _build_categories(entry, confidence_kind)),
        ("none", "Unknown use", [no_use_fill]),
        # The empty value is QGIS's default category. It matches manually edited rows.
        ("", "Other", [_build_solid_fill(UNLISTED_COLOUR)]),
    ]
    root = Element("qgis", version="3.28.0", styleCategories="Symbology")
    renderer = SubElement(
        root, "renderer-v2", type="categorizedSymbol", attr=CATEGORY_EXPRESSION, enableorderby="1"
    )
    category_list, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for index, (value, label, fills) in enumerate(categories):
        SubElement(
            category_list, "category", value=value, label=label, symbol=str(index), render="true"
        )
        symbol = SubElement(symbols, "symbol", name=str(index), type="fill", alpha="1")
        for fill in fills:
            layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
            options = SubElement(layer, "Option", type="Map")
            for name, setting in fill.items():
                SubElement(options, "Option", name=name, value=setting, type="QString")
    # Draw in descending order of area, so that a site does not cover its buildings.
    order = SubElement(SubElement(renderer, "orderby"), "orderByClause", asc="0", nullsFirst="0")
    order.text = "area($geometry)"
    return tostring(root, encoding="unicode")


def _build_categories(entry: LegendEntry, confidence_kind: str) -> list[_Category]:
    colour = entry.colour
    known = _build_solid_fill(colour) | {"outline_color": "0,0,0,255", "outline_width": "0.35"}
    cross_hatching = known | {"color": "0,0,0,255", "style": "diagonal_x"}
    tint = _build_fill(
        _format_rgba(compute_tint(colour)), _format_rgba(compute_tint_outline(colour))
    )
    symbols = {
        FillStyle.KNOWN: ("label or review", [known]),
        "disputed": ("label, prediction disagrees", [known, cross_hatching]),
        FillStyle.MAPPED: ("pictures", [_build_solid_fill(colour)]),
        FillStyle.UNCERTAIN: (f"pictures, low {confidence_kind}", [_build_hatched_fill(colour)]),
        FillStyle.ESTIMATED: ("estimated from context", [tint]),
    }
    counts = {str(style): count for style, count in entry.counts.items()}
    counts["disputed"] = entry.disputed_count
    counts[FillStyle.KNOWN] = entry.counts[FillStyle.KNOWN] - entry.disputed_count
    return [
        (f"{style}:{entry.name}", f"{entry.title}: {source} ({counts[style]:,})", fills)
        for style, (source, fills) in symbols.items()
        if counts.get(style)
    ]


def _build_solid_fill(colour: str) -> _FillProperties:
    return _build_fill(_format_rgba(colour, 230), _format_rgba("#404040"))


def _build_hatched_fill(colour: str) -> _FillProperties:
    hatching = {"style": "b_diagonal", "outline_style": "dash", "outline_width": "0.35"}
    return _build_fill(_format_rgba(colour), _format_rgba(colour)) | hatching


def _build_fill(colour: str, outline: str) -> _FillProperties:
    return {
        "color": colour,
        "style": "solid",
        "outline_color": outline,
        "outline_style": "solid",
        "outline_width": "0.1",
        "outline_width_unit": "MM",
    }


def _format_rgba(colour: str, alpha: int = 255) -> str:
    return ",".join(map(str, (*ImageColor.getrgb(colour)[:3], alpha)))
