"""Listing of the demo town's photos from a real Panoramax server. Needs no shared data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import groundsight as gs
from groundsight.pictures.services import panoramax as source


@pytest.fixture(scope="module")
def photos(upload_pictures, town):
    """Upload photos and return their local metadata, indexed by server id."""
    pictures = gs.read_pictures(town.photo_directory).query("skip_reason.isna()")[:24]
    files = {Path(path).name: Path(path) for path in pictures["path"]}
    ids = {name: picture_id for picture_id, name in upload_pictures(list(files.values())).items()}
    return pictures.set_axis([ids[name] for name in files])


@pytest.fixture
def list_pictures(panoramax, photos, monkeypatch, tmp_path):
    monkeypatch.setenv("GROUNDSIGHT_PANORAMAX_URL", str(panoramax.base_url))

    def run(area=None, **options):
        area = area or shapely.box(*photos.total_bounds)
        gs.run_pictures(tmp_path / "w", "panoramax", area, gs.SourceOptions(**options))
        pictures = pd.read_parquet(tmp_path / "w" / "pictures.parquet")
        return pictures.set_axis(
            [picture_id.rpartition("/")[2] for picture_id in pictures["picture_id"]]
        )

    return run


def test_listing_is_complete_despite_truncated_responses(list_pictures, photos, monkeypatch):
    monkeypatch.setattr(source, "PAGE_SIZE", len(photos) // 4)
    online = list_pictures()
    assert sorted(online.index) == sorted(photos.index)
    columns = ["lon", "lat", "heading", "hfov"]
    np.testing.assert_allclose(
        online.loc[photos.index, columns], photos[columns], rtol=0, atol=1e-6
    )


def test_listing_applies_date_range(list_pictures, photos):
    first, last = photos["taken_at"].min().date(), photos["taken_at"].max().date()
    assert len(list_pictures(since=str(first), until=str(last))) == len(photos)
    with pytest.raises(gs.InputError, match="No pictures of this area and dates"):
        list_pictures(since=str(last.year + 1))


def test_empty_area_raises(list_pictures):
    with pytest.raises(gs.InputError, match="No pictures of this area are on panoramax"):
        list_pictures("-30,-30,-29.99,-29.99")
