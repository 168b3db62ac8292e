"""Bundling of a template, styles, scripts and MapLibre into one HTML document."""

import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from groundsight.outputs.templates import ASSETS_DIRECTORY, encode_base64, render_template

# OpenStreetMap's tile servers require a Referer header, which a file:// page does not send.
BASEMAP_ORIGIN = "https://tiles.openfreemap.org"
_SHARED_SCRIPTS = [
    "dom.js",
    "layers.js",
    "mapview.js",
    "legend.js",
    "card.js",
    "search.js",
    "app.js",
]


def render_html_bundle(
    template: Path,
    scripts: Sequence[Path],
    styles: Sequence[Path],
    *,
    has_side_scripts: bool = False,
    **values: Any,
) -> str:
    """Render `template`, which extends base.html, with `values` and inlined assets.

    `scripts` and `styles` follow the shared assets. The Content Security Policy blocks all other
    scripts, except, with `has_side_scripts`, the files that the inlined scripts load.
    """
    # Locate the two asset files without importing the package, which is slow to load.
    maplibre_directory = Path(str(distribution("maplibre").locate_file("maplibre/srcjs")))
    app_code = _concatenate_files(
        [*(ASSETS_DIRECTORY / name for name in _SHARED_SCRIPTS), *scripts]
    )
    code = [
        _concatenate_files([maplibre_directory / "maplibre-gl.js"]),
        f'"use strict";\n{app_code}',
    ]
    digests = (encode_base64(hashlib.sha256(script.encode()).digest()) for script in code)
    script_sources = [f"'sha256-{digest}'" for digest in digests]
    if has_side_scripts:
        script_sources.append("'strict-dynamic'")
    policy = [
        "default-src 'none'",
        "script-src " + " ".join(script_sources),
        "style-src 'unsafe-inline'",
        "worker-src blob:",
        f"img-src data: blob: 'self' file: {BASEMAP_ORIGIN}",
        f"connect-src 'self' {BASEMAP_ORIGIN}",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    return render_template(
        template,
        policy="; ".join(policy),
        code=code,
        style=_concatenate_files(
            [maplibre_directory / "maplibre-gl.css", ASSETS_DIRECTORY / "map.css", *styles]
        ),
        basemap=f"{BASEMAP_ORIGIN}/styles/positron",
        **values,
    )


def serialize_script_json(value: object) -> str:
    """Return compact JSON with `<` escaped, so that it cannot close its script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _concatenate_files(files: Sequence[Path]) -> str:
    return "\n".join(file.read_text(encoding="utf-8") for file in files)
