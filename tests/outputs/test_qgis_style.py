import sqlite3
from contextlib import closing
from xml.etree import ElementTree

from groundsight.outputs.qgis_style import build_style_qml
from groundsight.outputs.symbology import build_legend_entries, count_display_categories


def test_style_has_category_for_each_source(uses, classes):
    uses = uses.assign(
        final_use="home",
        final_use_source=["label", "label", "context", "review"],
        osm_label="home",
        agrees_with_osm=False,  # only the first row is confident enough to dispute its label
    )
    uses.loc[3, "confirmed_use"] = "home"
    entries = build_legend_entries(count_display_categories(uses), classes)
    renderer = ElementTree.fromstring(build_style_qml(entries, "score")).find("renderer-v2")
    labels = {node.get("value"): node.get("label") for node in renderer.iter("category")}
    with closing(sqlite3.connect(":memory:")) as connection:
        uses.drop(columns="geometry").to_sql("uses", connection)
        values = connection.execute(f"SELECT {renderer.get('attr')} FROM uses").fetchall()
    assert [labels[value] for (value,) in values] == [
        "Homes: label, prediction disagrees (1)",
        "Homes: label or review (2)",
        "Homes: estimated from context (1)",
        "Homes: label or review (2)",
    ]
