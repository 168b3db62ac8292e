import base64
import hmac
import io

import pytest
from PIL import Image
from support.fake_http_server import FakeResponse, respond_in_sequence
from support.fake_services import FakePhoto, make_track_photos, offset_to_lon_lat

import groundsight as gs
from groundsight.errors import InputError
from groundsight.pictures.services import Downloader
from groundsight.pictures.sources import SourceOptions

ROAD_PANORAMA = FakePhoto(1, *offset_to_lon_lat(6, 0))  # between the first two houses


def fetch_pictures(workspace, pictures):
    with Downloader(workspace) as downloader:
        return downloader.fetch_pictures(
            pictures.reset_index(drop=True).assign(needed_width_px=640)
        )


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (SourceOptions(streetview_cap_usd=5), "--streetview-licence"),
        (SourceOptions(streetview_licence=True), "--streetview-cap-usd"),
    ],
)
def test_streetview_requires_licence_and_cap(start, workspace, street, options, remedy):
    server = start("streetview", make_track_photos())
    gs.run_objects(workspace, street)
    with pytest.raises(InputError, match=remedy):
        gs.run_pictures(workspace, "streetview", options=options)
    assert not server.requests


def test_streetview_headings_for_road_and_indoor_panoramas(start, list_pictures):
    server = start("streetview", [ROAD_PANORAMA, FakePhoto(2, *offset_to_lon_lat(6, 13))])
    pictures = list_pictures("streetview")
    ids = ["1/0", "1/180", "2/0", "2/180", "2/270", "2/90"]
    assert pictures["picture_id"].str.removeprefix("streetview/").tolist() == ids
    assert set(pictures["licence"]) == {"google-terms"}
    assert (pictures[["hfov", "width_px", "height_px"]] == [90, 640, 640]).all(axis=None)
    assert all(request.path.endswith("/metadata") for request in server.requests)


def test_streetview_skips_pictures_before_2012(start, list_pictures):
    start(
        "streetview",
        [
            FakePhoto(1, *offset_to_lon_lat(6, 0), taken_at="2011-12"),
            FakePhoto(2, *offset_to_lon_lat(6, 13)),
        ],
    )
    assert list_pictures("streetview")["skip_reason"].value_counts().to_dict() == {"before_2012": 2}


def test_spending_cap_persists_across_runs_and_refreshes(start, list_pictures, workspace):
    server = start("streetview", [ROAD_PANORAMA, FakePhoto(2, *offset_to_lon_lat(6, 13))])
    pictures = list_pictures("streetview", cap_usd=0.035)
    with pytest.raises(InputError, match="over the cap"):
        fetch_pictures(workspace, pictures)
    assert not server.service.served
    fetch_pictures(workspace, pictures[:5])
    with pytest.raises(InputError, match=r"\$0.042, over the cap"):
        fetch_pictures(workspace, list_pictures("streetview", cap_usd=0.035, refresh=True))
    fetch_pictures(workspace, list_pictures("streetview", cap_usd=0.042))
    assert len(set(server.service.served)) == len(server.service.served) == 6


def test_spending_cap_counts_retries(start, list_pictures, workspace):
    server = start("streetview", [ROAD_PANORAMA])
    pictures = list_pictures("streetview", cap_usd=0.021)
    server.handler = respond_in_sequence(FakeResponse(status=500))
    del server.requests[:]
    with pytest.raises(InputError, match="over the cap"):
        fetch_pictures(workspace, pictures)
    assert len(server.requests) <= 3


def test_placeholder_image_is_rejected(start, list_pictures, workspace):
    server = start("streetview", [ROAD_PANORAMA])
    pictures = list_pictures("streetview")
    Image.new("RGB", (640, 640), (228, 227, 223)).save(grey := io.BytesIO(), "JPEG")
    server.handler = respond_in_sequence(grey.getvalue())
    assert {error.reason for error in fetch_pictures(workspace, pictures).values()} == {
        "gone_from_service"
    }


def test_requests_are_signed_if_secret_is_set(start, list_pictures, workspace, monkeypatch):
    monkeypatch.setenv("GROUNDSIGHT_STREETVIEW_SECRET", base64.urlsafe_b64encode(b"\xfb1").decode())
    server = start("streetview", [ROAD_PANORAMA])
    fetch_pictures(workspace, list_pictures("streetview"))
    assert server.service.served
    for request in server.requests:
        signed = request.target.rpartition("&signature=")[0].encode()
        expected = hmac.digest(b"\xfb1", signed, "sha1")
        assert base64.urlsafe_b64decode(request.query["signature"]) == expected
