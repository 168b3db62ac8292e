"""A complete modality in one file: every object west of the map's centre is a hotel."""

import pandas as pd

from groundsight.evidence.base import EvidenceExtractor, build_evidence_rows
from groundsight.pipeline.tables import read_classes
from groundsight.workspace import layout


class WestExtractor(EvidenceExtractor):
    def __init__(self, context):
        self._class_names = read_classes(context).names
        self._centre_lon = context.read_table(layout.OBJECTS).bounds["minx"].median()

    def extract_evidence(self, objects):
        ids = objects.loc[objects.bounds["minx"] < self._centre_lon, "object_id"]
        probabilities = pd.DataFrame(0.0, ids, self._class_names).assign(hotel=1.0)
        return build_evidence_rows(probabilities)
