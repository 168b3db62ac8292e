"""Merging of the filter's results into the pictures table. Imports no model."""

import pandas as pd

from groundsight.schemas import SUBJECT_COLUMNS


def merge_filter_attributes(pictures: pd.DataFrame, attributes: pd.DataFrame) -> pd.DataFrame:
    """Return `pictures` with fetched headings and subject boxes from `attributes`, by index."""
    fetched_headings = attributes["heading"].dropna()
    is_fetched = pictures.index.isin(fetched_headings.index)
    return pictures.assign(
        heading=pictures["heading"].fillna(fetched_headings),
        heading_source=pictures["heading_source"].mask(is_fetched, "service"),
        **attributes[SUBJECT_COLUMNS].reindex(pictures.index),
    )
