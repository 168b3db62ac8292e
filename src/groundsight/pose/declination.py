"""Conversion of headings from magnetic north to true north."""

from functools import cache

import numpy as np
import pandas as pd
from pygeomag import GeoMag

_MODEL_YEAR_RANGE = (2010.0, 2029.9)  # covered by pygeomag's World Magnetic Models
_DEFAULT_YEAR = 2025.0


def apply_declination(pictures: pd.DataFrame) -> pd.DataFrame:
    """Return `pictures` with the magnetic declination added to `heading` where `_magnetic` is set.

    The declination depends on `lon`, `lat` and `taken_at`. `heading_source` gets the suffix
    "_magnetic".
    """
    has_valid_position = (pictures["lon"].abs() <= 180) & (pictures["lat"].abs() <= 90)
    rows = pictures[pictures["_magnetic"].fillna(False) & has_valid_position]
    if rows.empty:
        return pictures
    years = rows["taken_at"].dt.year + rows["taken_at"].dt.day_of_year / 366
    years = years.fillna(_DEFAULT_YEAR).clip(*_MODEL_YEAR_RANGE)
    # Round the inputs so that nearby pictures share a cached model evaluation.
    model_inputs = zip(rows["lon"].round(1), rows["lat"].round(1), years.round(1), strict=True)
    pictures = pictures.copy()
    pictures.loc[rows.index, "heading"] += np.array(
        [_compute_declination_deg(*model_input) for model_input in model_inputs]
    )
    pictures.loc[rows.index, "heading_source"] += "_magnetic"
    return pictures


@cache
def _compute_declination_deg(lon: float, lat: float, year: float) -> float:
    return float(
        _load_magnetic_model(int(year // 5 * 5)).calculate(glat=lat, glon=lon, alt=0, time=year).d
    )


@cache
def _load_magnetic_model(first_year: int) -> GeoMag:
    return GeoMag(base_year=first_year)
