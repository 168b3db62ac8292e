from xml.sax.saxutils import quoteattr

import pytest


class OsmBuilder:
    """Builder of OSM XML files. Coordinates are in units of 0.0001 degrees from 2 E, 48 N."""

    def __init__(self, directory):
        self.directory = directory
        self.nodes, self.ways, self.relations = [], [], []
        self.id_sign = 1
        self._node_ids = {}

    def add_node(self, x, y, tags=None, attributes=""):
        element_id = self.id_sign * (len(self.nodes) + 1)
        coordinates = f'lon="{2 + x / 1e4:.7f}" lat="{48 + y / 1e4:.7f}"'
        self.nodes.append(
            f'<node id="{element_id}" {coordinates} {attributes}>{self._format_tags(tags)}</node>'
        )
        return element_id

    def add_way(self, corners, tags=None, attributes=""):
        """Add a way and return its id. None in `corners` refers to a missing node."""
        for corner in corners:
            if corner and corner not in self._node_ids:
                self._node_ids[corner] = self.add_node(*corner)
        refs = "".join(f'<nd ref="{self._node_ids.get(corner, 9999)}"/>' for corner in corners)
        element_id = self.id_sign * (len(self.ways) + 1)
        self.ways.append(
            f'<way id="{element_id}" {attributes}>{refs}{self._format_tags(tags)}</way>'
        )
        return element_id

    def add_square(self, x, y, tags=None, size=2, attributes=""):
        corners = [(x, y), (x + size, y), (x + size, y + size), (x, y + size), (x, y)]
        return self.add_way(corners, tags, attributes)

    def add_relation(self, ways, tags):
        members = "".join(f'<member type="way" ref="{add_way}" role=""/>' for add_way in ways)
        element_id = self.id_sign * (len(self.relations) + 1)
        tags = self._format_tags({"type": "multipolygon", **tags})
        self.relations.append(f'<relation id="{element_id}">{members}{tags}</relation>')

    def save(self, generator="test", reverse=False):
        items = [*self.nodes, *self.ways, *self.relations]
        body = "\n".join(reversed(items) if reverse else items)
        path = self.directory / "tôwn.osm"
        path.write_text(f'<osm version="0.6" generator="{generator}">\n{body}\n</osm>', "utf-8")
        return path

    @staticmethod
    def _format_tags(tags):
        return "".join(f"<tag k={quoteattr(k)} v={quoteattr(v)}/>" for k, v in (tags or {}).items())


@pytest.fixture
def osm_builder(tmp_path):
    return OsmBuilder(tmp_path)
