"""Pretrained models on a few real photos. benchmarks/filter_content.py measures accuracy."""

import pandas as pd
import pytest

import groundsight as gs

PHOTOS = {
    "building-or-not/pictures/000000006723.jpg": True,  # a street of flats
    "exif/gps/DSCN0040.jpg": True,  # a church
    "exif/gps/DSCN0010.jpg": False,  # a hillside with a distant farm
    "building-or-not/pictures/000000000450.jpg": False,  # a pizza
}


@pytest.mark.parametrize("skip", [(), ("similarity",)], ids=["both steps", "the detector alone"])
def test_filter_keeps_only_pictures_of_buildings(shared_data, skip):
    pictures = pd.DataFrame({"path": [str(shared_data / name) for name in PHOTOS]})
    options = gs.FilterOptions(min_score=0.3 if skip else None, skip=("position", "heading", *skip))
    result = gs.filter_pictures(pictures.assign(lon=1.0, lat=1.0), options=options)
    assert result["skip_reason"].isna().tolist() == list(PHOTOS.values())
