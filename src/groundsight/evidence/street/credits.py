"""The credits of the pictures behind an object's use."""

import pandas as pd

from groundsight.pictures.licences import find_private


def format_credits(views: pd.DataFrame) -> pd.Series:
    """Return the distinct "author (licence) URL" texts of `views`, joined, by object_id."""
    authors = views["author"].fillna("") + " (" + views["licence"].fillna("") + ")"
    # The URL of a private picture may contain its file name. Only local pictures have a path.
    is_private = views["path"].notna() & find_private(views.assign(source="table"))
    urls = views["url"].mask(is_private).fillna("")
    credits = (authors.str.removesuffix("()").str.strip() + " " + urls).str.strip()
    by_object = credits[credits != ""].groupby(views["object_id"])
    return by_object.agg(lambda texts: "; ".join(sorted(set(texts))))
