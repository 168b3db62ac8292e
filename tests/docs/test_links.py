"""The pages, headings, options, Python names and benchmarks that the manual refers to exist."""

import re
from itertools import pairwise
from urllib.parse import urlsplit

import pytest
from support.manual_pages import (
    CLI,
    MANUAL_PAGES,
    REPOSITORY_ROOT,
    extract_code_spans,
    get_page_name,
    iterate_tokens,
)

import groundsight as gs


def iterate_links(page):
    """Yield the target path and anchor of each relative link and image."""
    for token in iterate_tokens(page):
        if token.type in ("link_open", "image"):
            url = urlsplit(token.attrs.get("href") or token.attrs["src"])
            if not url.scheme:
                yield (page.parent / (url.path or page.name)).resolve(), url.fragment


def extract_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    return {
        re.sub(r"[^\w\- ]", "", title.content.lower()).replace(" ", "-")
        for token, title in pairwise(iterate_tokens(page))
        if token.type == "heading_open"
    }


@pytest.mark.parametrize(
    "page", [*MANUAL_PAGES, REPOSITORY_ROOT / "CHANGELOG.md"], ids=get_page_name
)
def test_links_resolve(page):
    for file, anchor in iterate_links(page):
        assert file.exists()
        assert not anchor or anchor in extract_anchors(file), file.name


def test_readme_links_to_every_page():
    readme, *others = MANUAL_PAGES
    assert not set(others) - {file for file, _ in iterate_links(readme)}


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=get_page_name)
def test_mentioned_names_exist(page):
    parameters = [parameter for command in CLI.commands.values() for parameter in command.params]
    options = {
        name for parameter in parameters for name in (*parameter.opts, *parameter.secondary_opts)
    }
    for span in extract_code_spans(page):
        if span.startswith("--") or span.split()[0] in CLI.commands:
            assert not set(re.findall(r"--[\w-]+", span)) - options - {"--help"}
    text = page.read_text(encoding="utf-8")
    assert not set(re.findall(r"\bgs\.(\w+)", text)) - set(gs.__all__)
    benchmarks = {file.stem for file in (REPOSITORY_ROOT / "benchmarks").glob("*.py")}
    assert not set(re.findall(r"python -m benchmarks[. ]([a-z]\w+)", text)) - benchmarks
