"""Context managers that run the review server in a subprocess, and Chromium."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

CHROMIUM_PATH = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@contextmanager
def start_review_server(workspace, *options, port=0, env=None):
    """Run `groundsight review` with `options`, and yield the process and its URL."""
    command = [sys.executable, "-m", "groundsight", "review", workspace, "--port", port, *options]
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
    ) as process:
        try:
            line = process.stderr.readline()
            url = re.search(r"http://\S+", line)
            assert url, line + process.stderr.read()
            yield process, url.group()
        finally:
            process.kill()


@contextmanager
def launch_chromium():
    """Yield a Chromium that renders in software and resolves only loopback hostnames."""
    from playwright.sync_api import sync_playwright

    flags = [
        "--enable-unsafe-swiftshader",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=flags)
