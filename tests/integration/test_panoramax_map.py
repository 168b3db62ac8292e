"""`groundsight map` against a real Panoramax server, with real photos and the real model."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from support.fake_http_server import run_server
from support.fake_overpass import FakeOverpass

STREETS = {
    "La Rochelle": ("la-rochelle", (-1.1410, 46.1610, -1.1380, 46.1630)),
    "Meulan": ("meulan-360", (1.9175, 49.0060, 1.9210, 49.0080)),
}


def read_panoramax_requests():
    log = Path(os.environ["GROUNDSIGHT_TEST_PANORAMAX_LOG"]).read_text("utf-8")
    return re.findall(r"(?:GET|POST) (/api/\S*)", log)


def read_uses(workspace):
    return gpd.read_file(workspace / "map.gpkg", layer="uses").set_index("object_id")


@pytest.fixture(scope="module", params=STREETS)
def street(request, panoramax, upload_pictures, shared_data, cli, tmp_path_factory):
    """Map a street twice: from online services by area name, and from local files."""
    name, (directory, box) = request.param, STREETS[request.param]
    files, output_directory = (
        shared_data / "streets" / directory,
        tmp_path_factory.mktemp(directory),
    )
    file_names = upload_pictures(sorted((files / "photos").iterdir()))
    fake_overpass = FakeOverpass(files / "map.osm.pbf")
    fake_overpass.add_boundary(1_000_000, name, 8, shapely.box(*box))
    with run_server(fake_overpass) as overpass:
        servers = {
            "GROUNDSIGHT_OVERPASS_URL": f"{overpass.url}/api",
            "GROUNDSIGHT_GEOFABRIK_URL": overpass.url,
            "GROUNDSIGHT_PANORAMAX_URL": str(panoramax.base_url),
        }

        def map_online(**extra_env):
            by_name = ("--area", name, "--pictures", "panoramax")
            cli("map", *by_name, "-o", output_directory / "online", env=servers | extra_env)

        map_online(GROUNDSIGHT_MAP_MAX_DAYS="0")
        from_files = ("--osm", files / "map.osm.pbf", "--pictures", files / "photos")
        cli(
            "map",
            "--area",
            ",".join(map(str, box)),
            *from_files,
            "-o",
            output_directory / "local",
            env=servers,
        )
        yield SimpleNamespace(
            online=output_directory / "online",
            local=output_directory / "local",
            file_names=file_names,
            overpass=overpass,
            map_online=map_online,
        )


def test_online_uses_match_local_uses(street):
    online, local = read_uses(street.online), read_uses(street.local)
    assert local["use"].notna().any()
    pd.testing.assert_series_equal(online["use"], local["use"])


def test_online_cameras_match_file_metadata(street):
    online, local = (
        pd.read_parquet(root / "pictures.parquet") for root in (street.online, street.local)
    )
    online.index = [
        street.file_names[picture_id.rpartition("/")[2]] for picture_id in online["picture_id"]
    ]
    local.index = [Path(path).name for path in local["path"]]
    columns = ["lon", "lat", "heading", "hfov", "projection", "width_px", "height_px"]
    pd.testing.assert_frame_equal(
        online[columns], local[columns], check_like=True, rtol=0, atol=1e-6
    )


def test_credits_include_server_licence(street):
    seen = read_uses(street.online).dropna(subset="use")
    assert set(seen["credits"].str.contains("CC-BY-SA-4.0")) == {True}


def test_rerun_makes_no_requests(street):
    before = len(street.overpass.requests), read_panoramax_requests()
    assert before[0] == 3  # name lookup, boundary and map data
    assert any(path.endswith(".jpg") for path in before[1])
    street.map_online()
    assert (len(street.overpass.requests), read_panoramax_requests()) == before
