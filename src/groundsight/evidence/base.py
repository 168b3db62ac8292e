"""The table that every modality returns, and the interface of its extractor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

PRIOR_COLUMN_PREFIX = "log_prior:"


class BuildingPart(StrEnum):
    """The part of an object that a row of evidence is about."""

    WHOLE = "whole"
    GROUND_FLOOR = "ground_floor"


class EvidenceExtractor(ABC):
    """The evidence of one modality. Anything that needs the whole map is fitted on creation."""

    @abstractmethod
    def extract_evidence(self, objects: gpd.GeoDataFrame) -> pd.DataFrame:
        """Return `build_evidence_rows` for those of a batch of `objects` that have evidence."""

    def summarize(self) -> dict[str, Any]:
        """Return JSON values for the stage's summary, after the last batch."""
        return {}

    def close(self) -> None:  # noqa: B027 - optional
        """Release files and connections."""


def build_evidence_rows(
    probabilities: pd.DataFrame,
    *,
    weight: float | pd.Series = 1.0,
    part: BuildingPart = BuildingPart.WHOLE,
    view_count: int | pd.Series = 0,
    provenance: str | pd.Series | None = None,
    date: pd.Series | None = None,
    priors: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Return evidence rows. The pipeline adds the column `modality`.

    Args:
        probabilities: A row per object_id and a column per class. Zero rules a class out.
        weight: The positive exponent of the probabilities where they are fused with others. It
            multiplies the modality's weight. A Series is by object_id, as for the other parameters.
        part: The part of the objects that the evidence is about.
        view_count: The number of picture views behind the evidence.
        provenance: The credits of the pictures or, without views, the main features.
        date: When the newest observation was made, as YYYY-MM-DD.
        priors: Factors in `probabilities` that only say how common a class is, by class name. The
            fusion divides them out where another modality has evidence, so as not to count twice.
    """
    attributes = {
        "part": part,
        "weight": weight,
        "view_count": view_count,
        "provenance": provenance,
        "date": date,
    }
    rows = pd.DataFrame(attributes, probabilities.index).astype(
        {
            "part": "str",
            "weight": "float64",
            "view_count": "int32",
            "provenance": "str",
            "date": "str",
        }
    )
    with np.errstate(divide="ignore"):
        rows[list_score_columns(probabilities.columns)] = np.log(probabilities.to_numpy(float))
    for name, prior in (priors or {}).items():
        rows[PRIOR_COLUMN_PREFIX + name] = np.log(prior)
    return rows.set_axis(rows.index.astype("str").rename("object_id")).reset_index()


def list_score_columns(class_names: Iterable[str]) -> list[str]:
    """Return the names of the log-probability columns, which no class name can collide with."""
    return [f"log_p:{name}" for name in class_names]
