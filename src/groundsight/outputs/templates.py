"""Rendering of Jinja HTML templates with autoescaping."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

ASSETS_DIRECTORY = Path(__file__).parent / "web" / "assets"


def render_template(template: Path, **values: Any) -> str:
    """Render the file `template` with `values`. It may extend templates in `ASSETS_DIRECTORY`."""
    loader = FileSystemLoader([template.parent, ASSETS_DIRECTORY])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = encode_base64
    environment.filters["percent"] = lambda fraction: f"{100 * fraction:.1f}"
    return environment.get_template(template.name).render(**values)


def encode_base64(content: bytes) -> str:
    """Return `content` as a base64 string."""
    return base64.b64encode(content).decode()
