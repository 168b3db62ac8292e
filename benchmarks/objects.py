"""`groundsight objects` and `gs.read_objects` compared with pyrosm.

python -m benchmarks.objects [COPY_COUNT]

Each measurement covers a new process, including its imports. COPY_COUNT adds a run on a map with
that many copies of Berlin, to measure memory.
"""

import os
import re
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import osmium

from benchmarks.common import DATA_DIRECTORY, run_python

BERLIN = DATA_DIRECTORY / "osm-large" / "berlin.osm.pbf"
API_SCRIPT = "import sys, groundsight as gs; gs.read_objects(sys.argv[1])"
PYROSM_SCRIPT = (
    "import sys, pyrosm; pyrosm.OSM.clear_cache(); pyrosm.OSM(sys.argv[1]).get_buildings(); "
    "pyrosm.OSM.clear_cache()"
)


def measure_process(title, *arguments):
    """Run Python with `arguments`, print its resource usage, and return its wall seconds."""
    start_cpu_s = sum(os.times()[2:4])
    _, wall_s, peak_gb = run_python(*arguments, TQDM_DISABLE="1")
    cpu_s = sum(os.times()[2:4]) - start_cpu_s
    print(f"  {title:22}{wall_s:6.1f} s {cpu_s:6.1f} CPU s {1000 * peak_gb:6.0f} MB", flush=True)
    return wall_s


def measure_objects_command(file, workspace):
    """Measure `groundsight objects` on `file`, and return its wall seconds."""
    return measure_process(
        "groundsight objects", "-m", "groundsight", "objects", "--osm", file, "-o", workspace
    )


def write_shifted_copies(file, copy_count, target):
    """Write copies of the Berlin `file`, one degree apart, with the copy's index before each id."""
    opl_path = target.with_suffix(".opl")
    with osmium.SimpleWriter(osmium.io.File(opl_path, "opl,add_metadata=false")) as writer:
        osmium.apply(file, writer)
    opl = opl_path.read_bytes()
    ways_offset, relations_offset = opl.index(b"\nw") + 1, opl.index(b"\nr") + 1
    sections = [opl[:ways_offset], opl[ways_offset:relations_offset], opl[relations_offset:]]
    with osmium.SimpleWriter(osmium.io.File(target, "pbf,add_metadata=false")) as writer:
        for section in sections:
            template = re.sub(
                rb"(?m)(?:(?<=^[nwr])|(?<=[NM,][nw]))\d+\b(?!=)", _prefix_placeholder, section
            )
            for copy_index in range(1, copy_count + 1):
                lines = template.replace(b"\0", b"%d" % copy_index).replace(
                    b" x13.", b" x%d." % copy_index
                )
                osmium.apply(osmium.io.FileBuffer(lines, "opl"), writer)


def _prefix_placeholder(id_match):
    return b"\0" + id_match[0].zfill(8)


def main(copy_count=0):
    """Measure Monaco, Berlin and, if `copy_count` is not 0, the copies of Berlin."""
    with tempfile.TemporaryDirectory() as directory:
        for file in (DATA_DIRECTORY / "osm" / "monaco.osm.pbf", BERLIN):
            print(file.name)
            durations_s = [
                measure_objects_command(file, Path(directory) / file.stem),
                measure_process("gs.read_objects", "-c", API_SCRIPT, file),
            ]
            if not find_spec("pyrosm"):
                print("  pyrosm is not installed: pip install -e '.[bench]'")
                continue
            pyrosm_s = measure_process("pyrosm get_buildings", "-c", PYROSM_SCRIPT, file)
            print(
                "  {:.1f}x and {:.1f}x as fast".format(
                    *(pyrosm_s / seconds for seconds in durations_s)
                )
            )
        if copy_count:
            print(f"{copy_count} copies of Berlin")
            large_map = Path(directory) / "many.osm.pbf"
            write_shifted_copies(BERLIN, copy_count, large_map)
            measure_objects_command(large_map, Path(directory) / "many")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
