"""Matplotlib settings shared by all figures."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.font_manager import fontManager

# Fallbacks for glyphs that Matplotlib's default font lacks, such as Chinese, Japanese and Korean.
_FALLBACK_FONTS = [
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback"),  # Linux
    *("Arial Unicode MS", "Hiragino Sans", "PingFang SC", "Apple SD Gothic Neo"),  # macOS
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI"),  # Windows
]
_FONT_LOGGER = logging.getLogger("matplotlib.font_manager")


@contextmanager
def use_figure_style(settings: dict[str, Any] | None = None) -> Iterator[None]:
    """Apply Matplotlib's defaults, fallback fonts and the rcParams in `settings` within the block.

    The caller's rcParams do not affect the figure, and are restored on exit.
    """
    installed = set(fontManager.get_font_names())
    style = {
        "font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)],
        "text.parse_math": False,  # a `$` in a name must not start mathtext
        **(settings or {}),
    }
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        _FONT_LOGGER.addFilter(_is_relevant_font_warning)
        try:
            yield
        finally:
            _FONT_LOGGER.removeFilter(_is_relevant_font_warning)


def _is_relevant_font_warning(record: logging.LogRecord) -> bool:
    return "font weight" not in record.getMessage()  # most fallback fonts have no bold weight
