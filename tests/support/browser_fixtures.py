"""Pytest fixtures for tests that run in Chromium."""

import os

import pytest
from playwright.sync_api import expect
from support.page_driver import TIMEOUT_MS, PageDriver
from support.review_server import CHROMIUM_PATH, launch_chromium

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    """Yield a Chromium instance. If none is installed, skip the test, or fail it in CI."""
    if not CHROMIUM_PATH:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Yield a function that opens a URL in a new browser context and returns its `PageDriver`.

    The test fails on any page error or external request.
    """
    drivers = []

    def open_page(url, **options):
        drivers.append(PageDriver(browser, url, **options))
        return drivers[-1]

    yield open_page
    for driver in drivers:
        driver.page.context.close()
    assert [error for driver in drivers for error in driver.errors] == []
