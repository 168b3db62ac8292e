import math
import os
from contextlib import ExitStack
from dataclasses import replace

import pandas as pd
import pytest
import shapely
from support.fake_http_server import run_server
from support.fake_services import API_KEY, FAKE_SERVICES, offset_to_lon_lat, write_street_osm

import groundsight as gs
from groundsight.pictures.services.base import load_source_class
from groundsight.pictures.sources import ONLINE_SOURCES, SourceOptions


@pytest.fixture(autouse=True)
def start(monkeypatch):
    """Yield a function that starts a fake service. Other sources point to a local stub server."""
    prefixes = tuple(f"GROUNDSIGHT_{name.upper()}_" for name in ONLINE_SOURCES)
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("groundsight.io.http.client.INITIAL_BACKOFF_S", 0.001)
    for source in map(load_source_class, ONLINE_SOURCES):
        for name in [name for name in dir(source) if name.endswith("_limits")]:
            unthrottled = replace(
                getattr(source, name), requests_per_second=math.inf, rate_limit_wait_s=0
            )
            monkeypatch.setattr(source, name, unthrottled)
    with ExitStack() as servers:
        default_server = servers.enter_context(run_server(lambda _: "no fake service started"))
        for name in ONLINE_SOURCES:
            monkeypatch.setenv(f"GROUNDSIGHT_{name.upper()}_URL", default_server.url)

        def start_service(name, photos=()):
            service = FAKE_SERVICES[name](photos)
            server = servers.enter_context(run_server(service))
            server.service = service
            monkeypatch.setenv(f"GROUNDSIGHT_{name.upper()}_URL", server.url + service.base)
            if service.key_variable:
                monkeypatch.setenv(service.key_variable, API_KEY)
            return server

        yield start_service


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def street(tmp_path):
    return write_street_osm(tmp_path / "street.osm")


@pytest.fixture
def list_pictures(workspace, tmp_path):
    """Return a function that lists sources (default area: 400 m square), indexed by picture_id."""

    def run_listing(*sources, area=None, refresh=False, cap_usd=1.0, **dates):
        if "streetview" in sources and not workspace.exists():
            gs.run_objects(workspace, write_street_osm(tmp_path / "two.osm", houses=1))
        area = area or shapely.box(*offset_to_lon_lat(0, 0), *offset_to_lon_lat(400, 400))
        options = SourceOptions(streetview_licence=True, streetview_cap_usd=cap_usd, **dates)
        gs.run_pictures(workspace, sources, area, options, refresh=refresh)
        return pd.read_parquet(workspace / "pictures.parquet").set_index("picture_id", drop=False)

    return run_listing
