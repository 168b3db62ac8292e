"""Tests that oversized inputs are rejected in a process with limited memory, CPU time and disk."""

import bz2
import gzip
import json
import subprocess
import sys
import zipfile

import numpy as np
import osmium
import pytest
from osmium.osm.mutable import Node, Relation, Way

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")

LIMITED_SCRIPT = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30,) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000_000,) * 2)
import groundsight as gs
for path in sys.argv[1:]:
    try:
        print(json.dumps(gs.read_objects(path).attrs["skipped"]))
    except gs.InputError as error:
        print(error)
"""


def write_long_way(path, vertex_count):
    """Write a building, a way that repeats its ring for `vertex_count` nodes, and its relation."""
    house = {"building": "house", "type": "multipolygon"}
    with osmium.SimpleWriter(path) as writer:
        for node_id, offset in enumerate([(0, 0), (1e-4, 0), (0, 1e-4)], 1):
            writer.add(Node(id=node_id, location=np.add(offset, 45.1234567).tolist()))
        writer.add(Way(id=1, nodes=[1, 2, 3, 1], tags=house))
        writer.add(Way(id=2, nodes=[1, 2, 3] * (vertex_count // 3) + [1], tags=house))
        writer.add(Relation(id=1, members=[("w", 2, "")], tags=house))


def test_read_objects_enforces_size_limits(tmp_path):
    for name, compress in {"a.osm.gz": gzip.compress, "a.osm.bz2": bz2.compress}.items():
        header, padding = compress(b'<osm version="0.6">'), compress(b" " * 10_000_000)
        (tmp_path / name).write_bytes(header + padding * 1000)  # 10 GB
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", b" " * 101_000_000)
    write_long_way(tmp_path / "long.osm.pbf", 1_000_002)
    write_long_way(tmp_path / "longer.osm.pbf", 2_400_000)
    names = ["a.osm.gz", "a.osm.bz2", "a.zip", "long.osm.pbf", "longer.osm.pbf"]
    command = [sys.executable, "-c", LIMITED_SCRIPT, *names]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    gz, bz, zipped, long, longer = result.stdout.splitlines()
    assert "a.osm.gz decompresses to over 100 times its size" in gz
    assert "a.osm.bz2 decompresses to over 100 times its size" in bz
    assert "a.zip decompresses to over 1000 times its size" in zipped
    assert json.loads(long) == {"over 1,000,000 vertices": 2}
    assert "contains an object of over 1,000,000 vertices" in longer
