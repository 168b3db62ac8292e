"""A fake Overpass server that evaluates a subset of Overpass QL on OSM data.

The subset follows the language's manual. Any other query gets HTTP 400.
"""

import re
from dataclasses import dataclass, field
from xml.sax.saxutils import quoteattr

import osmium
import shapely
from support.fake_http_server import FakeResponse

_STRING = r'"(?:[^"\\]|\\["\\])*"'
_TAG = rf"\[({_STRING})(?:([=~])({_STRING})(,i)?)?\]"
_NUMBER = r"-?\d+\.\d+"
_QUERY = (
    rf"(?P<type>node|way|rel|area\._)(?P<tags>(?:{_TAG})*)"
    rf"(?:\((?:(?P<id>\d+)|(?P<box>{_NUMBER}(?:,{_NUMBER}){{3}}))\))?;"
)
_TYPES = {"n": "node", "w": "way", "r": "relation"}


@dataclass(eq=False)
class Element:
    """An OSM node, way or relation, or an Overpass area."""

    type: str
    id: int
    tags: dict
    point: tuple = ()
    members: list = field(default_factory=list)  # (element, role) pairs

    def __post_init__(self):
        parts = [member for member, _ in self.members]
        if self.type == "node":
            self.shape = shapely.Point(self.point)
        elif self.type == "way":
            self.shape = shapely.LineString([node.point for node in parts])
        else:  # a bounding box matches a relation's members, not the area that they enclose
            self.shape = shapely.GeometryCollection([part.shape for part in parts])


class FakeOverpass:
    """A `run_server` handler for the OSM `files`. Boxes wider than `max_width_deg` time out."""

    def __init__(self, *files, max_width_deg=360):
        self.elements, self.max_width_deg = {}, max_width_deg
        for file in files:
            for item in osmium.FileProcessor(file):
                self._load_element(item)

    def _load_element(self, item):
        kind, tags = _TYPES[item.type_str()], dict(item.tags)
        if kind == "node":
            self.add(Element(kind, item.id, tags, (item.lon, item.lat)))
            return
        if kind == "way":
            keys = [("node", node.ref, "") for node in item.nodes]
        else:
            keys = [(_TYPES[member.type], member.ref, member.role) for member in item.members]
        keys = [key for key in keys if key[0] != "relation"]
        # a real server has no incomplete elements
        if all(key[:2] in self.elements for key in keys):
            members = [(self.elements[key[:2]], key[2]) for key in keys]
            self.add(Element(kind, item.id, tags, members=members))

    def add(self, element):
        self.elements[element.type, element.id] = element
        return element

    def add_node(self, lon, lat, **tags):
        return self.add(Element("node", 10**11 + len(self.elements), tags, (lon, lat)))

    def add_way(self, nodes, **tags):
        members = [(node, "") for node in nodes]
        return self.add(Element("way", 10**11 + len(self.elements), tags, members=members))

    def add_area(self, relation_id, shape, **tags):
        """Add a relation for `shape`, with each ring split into two ways as in real boundaries."""
        members = []
        for polygon in shapely.get_parts(shape):
            for ring_index, ring in enumerate(shapely.get_rings(polygon)):
                nodes = [self.add_node(*point) for point in ring.coords[:-1]]
                for half in (nodes[:3], [*nodes[2:], nodes[0]][::-1]):
                    members.append((self.add_way(half), "inner" if ring_index else "outer"))
        return self.add(Element("relation", relation_id, tags, members=members))

    def add_boundary(self, relation_id, name, level, shape, **extra_tags):
        shape = shapely.box(*shape) if isinstance(shape, tuple) else shape
        tags = {"type": "boundary", "boundary": "administrative", "admin_level": str(level)}
        return self.add_area(relation_id, shape, name=name, **tags, **extra_tags)

    def __call__(self, request):
        if not request.headers["User-Agent"].startswith("groundsight/"):
            return FakeResponse("Not Acceptable", 406)
        if (request.method, request.path) != ("POST", "/api/interpreter"):
            return FakeResponse("Not Found", 404)
        query_match = re.fullmatch(r"\[out:(xml|json)\]\[timeout:\d+\];(.*)", request.form["data"])
        try:
            results = list(self._run_statements(query_match[2]))
        except SyntaxError as error:
            return FakeResponse(f"<html><strong>Error</strong>: parse error at {error}</html>", 400)
        except TimeoutError:
            return format_osm_xml([], 'runtime error: Query timed out in "query" at line 1.')
        if query_match[1] == "xml":
            return format_osm_xml([element for element, _ in results])
        return {"elements": [_format_json_element(*result) for result in results]}

    def _run_statements(self, text):
        result_set = set()
        while text:
            if step := re.match(rf"\((?:{_QUERY})+\);", text):
                queries = re.finditer(_QUERY, step[0])
                result_set = set().union(
                    *(self._evaluate_query(query, result_set) for query in queries)
                )
            elif step := re.match(_QUERY, text):
                result_set = self._evaluate_query(step, result_set)
            elif step := re.match(r"\(\._;>;\);", text):
                for _ in range(2):
                    result_set |= {
                        member for element in result_set for member, _ in element.members
                    }
            elif step := re.match(rf"is_in\(({_NUMBER}),({_NUMBER})\);", text):
                result_set = self._find_enclosing_areas(
                    shapely.Point(float(step[2]), float(step[1]))
                )
            elif step := re.match(r"out (body|geom|ids|tags|tags bb);", text):
                order = list(_TYPES.values()).index
                by_id = sorted(
                    result_set,
                    key=lambda element: (element.type == "area" or order(element.type), element.id),
                )
                yield from ((element, step[1]) for element in by_id)
            else:
                raise SyntaxError(text[:40])
            text = text[step.end() :]

    def _evaluate_query(self, query, result_set):
        kind = {"rel": "relation", "area._": "area"}.get(query["type"], query["type"])
        candidates = result_set if kind == "area" else self.elements.values()
        candidates = [element for element in candidates if element.type == kind]
        for key, operator, value, ignore_case in re.findall(_TAG, query["tags"]):
            key, value = (re.sub(r"\\(.)", r"\1", text[1:-1]) for text in (key, value))
            pattern = f"^{re.escape(value)}$" if operator == "=" else value
            matches = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search
            candidates = [
                element
                for element in candidates
                if key in element.tags and matches(element.tags[key])
            ]
        if query["id"]:
            return {element for element in candidates if element.id == int(query["id"])}
        if query["box"]:
            south, west, north, east = map(float, query["box"].split(","))
            if not (-90 <= south <= north <= 90 and -180 <= west <= east <= 180):
                raise SyntaxError(query["box"])
            if east - west > self.max_width_deg:
                raise TimeoutError
            box = shapely.box(west, south, east, north)
            return {element for element in candidates if box.intersects(element.shape)}
        return set(candidates)

    def _find_enclosing_areas(self, point):
        return {
            Element("area", 3_600_000_000 + element.id, element.tags)
            for element in self.elements.values()
            if element.type == "relation" and shapely.build_area(element.shape).contains(point)
        }


def format_osm_xml(elements, remark=None):
    """Return an Overpass XML response with `elements` and an optional error `remark`."""
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        '<osm version="0.6" generator="Overpass API">',
    ]
    lines += ["<note>Fake server.</note>", '<meta osm_base="2026-01-01T00:00:00Z"/>']
    for element in elements:
        coordinates = ' lon="{:.7f}" lat="{:.7f}"'.format(*element.point) if element.point else ""
        lines.append(f'<{element.type} id="{element.id}"{coordinates}>')
        for member, role in element.members:
            start = "nd" if element.type == "way" else f'member type="{member.type}" role="{role}"'
            lines.append(f'<{start} ref="{member.id}"/>')
        lines += [f"<tag k={quoteattr(k)} v={quoteattr(v)}/>" for k, v in element.tags.items()]
        lines.append(f"</{element.type}>")
    return "\n".join([*lines, f"<remark> {remark} </remark>" if remark else "", "</osm>\n"])


def _format_json_element(element, mode):
    payload = {"type": element.type, "id": element.id}
    if mode != "ids":
        payload["tags"] = element.tags
    if mode in ("geom", "tags bb"):
        sides = ("minlon", "minlat", "maxlon", "maxlat")
        payload["bounds"] = dict(zip(sides, element.shape.bounds, strict=True))
    if mode == "geom":
        payload["members"] = [
            {"type": member.type, "ref": member.id, "role": role}
            | (
                {"geometry": [_format_location(node) for node, _ in member.members]}
                if member.members
                else {}
            )
            for member, role in element.members
        ]
    return payload


def _format_location(node):
    return {"lon": node.point[0], "lat": node.point[1]}
