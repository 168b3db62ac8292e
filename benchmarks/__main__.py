"""Run the default benchmarks, or the named ones: python -m benchmarks [NAME...]

`python -m benchmarks.NAME` runs one benchmark with its own arguments. `embedding_head` and
`learning_vgg16` are slow, so they run only when named.
"""

import compileall
import subprocess
import sys

import groundsight
from benchmarks.common import DATA_DIRECTORY, describe_hardware, time_call

DEFAULT_BENCHMARKS = [
    "commands",
    "objects",
    "pictures",
    "linking",
    "embedding",
    "gpu",
    "whole_map",
    "growth",
    "streets",
    "learning",
    "downloads",
    "filter_content",
    "filter_speed",
    "filter_scale",
    "web",
]

if not DATA_DIRECTORY.is_dir():
    sys.exit(f"The benchmarks need the real photos and maps in {DATA_DIRECTORY}.")
compileall.compile_dir(groundsight.__path__[0], quiet=1)  # an installed wheel has bytecode too
print(describe_hardware(), flush=True)
failed_names = []
for name in sys.argv[1:] or DEFAULT_BENCHMARKS:
    print(f"\n== {name}", flush=True)
    exit_code, seconds = time_call(subprocess.call, [sys.executable, "-m", f"benchmarks.{name}"])
    print(f"({'failed' if exit_code else 'done'} after {seconds:.0f} s)", flush=True)
    if exit_code:
        failed_names.append(name)
if failed_names:
    sys.exit(f"\nFailed benchmarks: {', '.join(failed_names)}")
