"""The side script of report.html or funnel.html: a separate file with the private pictures."""

import json
from pathlib import Path

from groundsight.io.fingerprints import compute_digest
from groundsight.workspace.layout import SIDE_SCRIPT_SUFFIX

_REPLACE_PLACEHOLDERS = """
for (const placeholder of document.querySelectorAll("[data-own-picture]")) {
  const html = figures[placeholder.dataset.ownPicture];
  if (html) placeholder.outerHTML = html;
}
"""


class SideScript:
    """HTML figures that replace their redacted placeholders if the page can load the script."""

    def __init__(self, page_path: Path) -> None:
        self.file_name = page_path.stem + SIDE_SCRIPT_SUFFIX
        self.figures: dict[str, str] = {}

    def add_figure(self, html: str) -> str:
        """Store the escaped `html`, and return its placeholder's `data-own-picture` value."""
        key = compute_digest(html)  # a content hash, so a stale script cannot fill the wrong figure
        self.figures[key] = html
        return key

    def write_file(self, directory: Path) -> None:
        """Write the script to `directory`, even without figures, to overwrite a stale one."""
        text = f"const figures = {json.dumps(self.figures)};{_REPLACE_PLACEHOLDERS}"
        (directory / self.file_name).write_text(text, encoding="utf-8")
