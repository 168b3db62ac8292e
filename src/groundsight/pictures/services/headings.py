"""On-demand lookup of headings that cost one API request per picture."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groundsight.pictures.services.base import load_source_class
from groundsight.pictures.services.listing_cache import open_listing_cache
from groundsight.pictures.sources import ONLINE_SOURCES, SourceOptions
from groundsight.pose.declination import apply_declination


def has_heading_lookup(pictures: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a mask of the pictures whose service can be queried for an unlisted heading."""
    # User tables may name a service too.
    sources = pictures["source"].where(pictures["path"].isna())
    online_names = ONLINE_SOURCES.keys() & sources.dropna().unique()
    return np.asarray(
        sources.isin(
            [name for name in online_names if load_source_class(name).has_heading_lookup()]
        )
    )


def fetch_headings(
    pictures: pd.DataFrame, workspace: str | os.PathLike[str] | None = None
) -> pd.Series:
    """Return each row's heading in degrees from true north, querying its service if it is null.

    Unknown headings are NaN. Responses are cached in `workspace`, if given. Raises ServiceError if
    a service fails.
    """
    rows = pictures.reset_index(drop=True).assign(_magnetic=False, heading_source="")
    needs_lookup = rows["heading"].isna() & has_heading_lookup(rows)
    with open_listing_cache(None if workspace is None else Path(workspace)) as cache:
        for name, group in rows[needs_lookup].groupby("source"):
            ids = group["picture_id"].str.removeprefix(f"{name}/")
            with load_source_class(name)(cache, SourceOptions()) as source:
                headings = source.fetch_headings(ids.unique().tolist())
            found_ids = ids[ids.isin(headings.keys())]
            rows.loc[found_ids.index, "heading"] = [
                headings[picture_id][0] for picture_id in found_ids
            ]
            rows.loc[found_ids.index, "_magnetic"] = [
                headings[picture_id][1] for picture_id in found_ids
            ]
    return (apply_declination(rows)["heading"] % 360).set_axis(pictures.index)
