from dataclasses import replace

import pandas as pd
from support.fake_http_server import run_server
from support.fake_services import API_KEY, FakeFlickr, FakePhoto

import groundsight as gs
from groundsight.pictures.services.base import load_source_class


def test_map_filters_flickr_by_default_with_minimal_requests(
    town, tiny_encoder, tmp_path, monkeypatch
):
    cameras = [camera for camera in town.cameras if camera.projection == "perspective"][:6]
    photos = [
        FakePhoto(
            number,
            camera.lon,
            camera.lat,
            camera.heading,
            file=town.photo_directory / camera.file_name,
        )
        for number, camera in enumerate(cameras, 1)
    ]
    photos[3] = replace(photos[3], heading=0)  # Flickr reports a missing heading as 0
    photos[4] = replace(photos[5], id=5)
    flickr, source = FakeFlickr(photos), load_source_class("flickr")
    monkeypatch.setattr(source, "api_limits", replace(source.api_limits, requests_per_second=1000))

    def run_map(sure):
        options, encoding = gs.FilterOptions(sure=sure), gs.EncoderOptions(str(tiny_encoder))
        return gs.run_map(tmp_path, town.osm_path, "flickr", filtering=options, encoding=encoding)

    with run_server(flickr) as server:
        monkeypatch.setenv("GROUNDSIGHT_FLICKR_URL", server.url + flickr.base)
        monkeypatch.setenv(flickr.key_variable, API_KEY)
        summary = run_map(sure=0.5)
        run_map(sure=0.4)

    assert summary["filter"]["dropped"] == {"position_not_unique": 2, "no_heading": 1}
    assert (summary["views_counted"], summary["encoded"]) == (3, 0)
    assert flickr.calls["getExif"] == 4
    assert sorted(flickr.served) == [(number, 500) for number in "1234"]
    bearings = pd.read_parquet(tmp_path / "views.parquet").set_index("picture_id")["bearing"]
    assert round(bearings["flickr/1"] - photos[0].heading) == 0
