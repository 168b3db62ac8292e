"""Timing, memory measurement and subprocess helpers shared by the benchmarks."""

import json
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from groundsight._concurrency import count_usable_cores

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
_SAMPLE_INTERVAL_S = 0.02
_SAMPLES_PER_CHILD_SCAN = 25  # listing child processes is too slow to repeat for every sample


def describe_hardware() -> str:
    """Return the platform, the usable core count and the Python version in one line."""
    return (
        f"{platform.platform()}, {count_usable_cores()} cores, Python {platform.python_version()}"
    )


def time_call(function, *arguments, **options):
    """Call `function`, and return its result and the wall time in seconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def measure_call(process: psutil.Process, function) -> tuple[object, float, float]:
    """Call `function`, and return its result, the wall time in seconds and the peak memory in GB.

    The memory is the resident size of `process` and its children. It is sampled, because the peak
    that the operating system reports for a child process includes its parent's.
    """
    peak_bytes, process_tree = 0, [process]
    with ThreadPoolExecutor() as pool:
        future = pool.submit(time_call, function)
        for sample_index in count(1):
            with suppress(psutil.Error):  # a process exited since the last scan
                if sample_index % _SAMPLES_PER_CHILD_SCAN == 0:
                    process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in process_tree)
                )
            if wait([future], _SAMPLE_INTERVAL_S).done:
                break
    return *future.result(), peak_bytes / 1e9


def run_python(*arguments, **environment) -> tuple[str, float, float]:
    """Run a new interpreter, and return its stdout, wall time in seconds and peak memory in GB.

    `environment` holds additional environment variables. Exit if the child process fails.
    """
    command = [sys.executable, *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        (output, _), seconds, peak_gb = measure_call(process, process.communicate)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return output.decode(), seconds, peak_gb


def run_command(*arguments, **environment) -> tuple[dict, float, float]:
    """Run `groundsight` like `run_python`, but return its JSON summary instead of stdout."""
    output, seconds, peak_gb = run_python("-m", "groundsight", *arguments, "--json", **environment)
    return json.loads(output), seconds, peak_gb
