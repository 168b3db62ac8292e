import dataclasses

import pytest
from support.fake_http_server import FakeResponse, run_server
from support.fake_overpass import FakeOverpass

from groundsight.io.http import client
from groundsight.objects.download import overpass as overpass_module


@pytest.fixture(autouse=True)
def maps_folder(tmp_path, monkeypatch):
    """Return an empty map cache directory, and shorten all retry delays."""
    monkeypatch.setenv("GROUNDSIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GROUNDSIGHT_MAP_MAX_DAYS", raising=False)
    monkeypatch.setattr(client, "INITIAL_BACKOFF_S", 0.001)
    monkeypatch.setattr(overpass_module, "OVERLOADED_WAIT_S", 0.001)
    service = dataclasses.replace(overpass_module.OVERPASS_SERVICE, rate_limit_wait_s=0.001)
    monkeypatch.setattr(overpass_module, "OVERPASS_SERVICE", service)
    return tmp_path / "cache" / "maps"


@pytest.fixture(autouse=True)
def overpass(monkeypatch):
    """Run a fake Overpass server whose `handler` initially has no data."""
    with run_server(FakeOverpass()) as server:
        monkeypatch.setenv("GROUNDSIGHT_OVERPASS_URL", f"{server.url}/api")
        yield server


@pytest.fixture(autouse=True)
def geofabrik(monkeypatch):
    """Run a fake Geofabrik server. Its `files` maps URL paths to response bodies or handlers."""

    def handle_request(request):
        response = server.files.get(request.path, FakeResponse("Not Found", 404))
        return response(request) if callable(response) else response

    with run_server(handle_request) as server:
        server.files = {}
        monkeypatch.setenv("GROUNDSIGHT_GEOFABRIK_URL", server.url)
        yield server
