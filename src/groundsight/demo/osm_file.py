"""Export of the demo town as an OpenStreetMap file."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

import osmium
from osmium.osm.mutable import Node, Relation, Way

from groundsight.demo.layout import COURTYARD_WING_M, PLOTS, STREETS, Point, convert_to_lon_lat
from groundsight.io.atomic_write import write_atomically

_FIRST_UNUSED_WAY_ID = 100  # greater than every `Plot.number`


def write_osm(path: Path) -> None:
    """Write the town's plots and streets to `path`, in the OSM format of its suffix."""
    node_ids: dict[Point, int] = {}  # adjacent buildings share the nodes of a common wall
    ways, relations = [], []
    unused_way_ids = count(_FIRST_UNUSED_WAY_ID)

    def add_way(way_id: int, points: Iterable[Point], tags: dict[str, str]) -> int:
        nodes = [node_ids.setdefault(point, len(node_ids) + 1) for point in points]
        ways.append(Way(id=way_id, version=1, nodes=nodes, tags=tags))
        return way_id

    for plot in PLOTS:
        tags = plot.tags | ({"height": f"{plot.height_m:g}"} if plot.storeys else {})
        if plot.style == "courtyard":
            members = [
                (
                    "w",
                    add_way(next(unused_way_ids), _close_ring(plot.compute_corners(inset_m)), {}),
                    role,
                )
                for role, inset_m in (("outer", 0.0), ("inner", COURTYARD_WING_M))
            ]
            tags["type"] = "multipolygon"
            relations.append(Relation(id=plot.number, version=1, members=members, tags=tags))
        else:
            add_way(plot.number, _close_ring(plot.compute_corners()), tags)
    for name, endpoints in STREETS.items():
        add_way(next(unused_way_ids), endpoints, {"highway": "tertiary", "name": name})

    with write_atomically(path) as temporary_path, osmium.SimpleWriter(temporary_path) as writer:
        for point, node_id in node_ids.items():
            writer.add_node(Node(id=node_id, version=1, location=convert_to_lon_lat(*point)))
        for way in sorted(ways, key=lambda way: way.id or 0):
            writer.add_way(way)
        for relation in relations:
            writer.add_relation(relation)


def _close_ring(corners: list[Point]) -> list[Point]:
    return [*corners, corners[0]]
