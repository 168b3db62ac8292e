"""Parsing the manual's Markdown pages."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt
from typer.main import get_command

from groundsight.cli import app

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
MANUAL_PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
CLI = get_command(app)


def get_page_name(page):
    return page.name


def iterate_tokens(page):
    """Yield the block tokens and their inline children in document order."""
    for block in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        yield block
        yield from block.children or ()


def extract_code_blocks(page, language):
    return [
        token.content
        for token in iterate_tokens(page)
        if token.type == "fence" and token.info == language
    ]


def extract_code_spans(page):
    return [token.content for token in iterate_tokens(page) if token.type == "code_inline"]


def extract_table_rows(page, first_header):
    """Return the rows, as Markdown source per cell, of tables that start with `first_header`."""
    rows, header = [], None
    for token in iterate_tokens(page):
        if token.type == "tr_open":
            row = []
        elif token.type == "inline" and token.level > 3:
            row.append(token.content)
        elif token.type == "thead_close":
            header = row[0]
        elif token.type == "table_close":
            header = None
        elif token.type == "tr_close" and header == first_header:
            rows.append(row)
    return rows


def iterate_examples(page):
    """Yield ("python", source) per Python block and ("groundsight", arguments) per command."""
    for token in iterate_tokens(page):
        if token.type == "fence" and token.info == "python":
            yield "python", token.content
        elif token.type in ("fence", "code_block", "code_inline"):
            for line in token.content.replace("\\\n", "").splitlines():
                command = re.search(r"(?:^| )groundsight (.*)", line)
                if command and not (token.type == "code_inline" and command[1] in CLI.commands):
                    yield "groundsight", shlex.split(command[1], comments=True)
