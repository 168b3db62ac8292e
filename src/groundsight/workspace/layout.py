"""The names of a workspace's files. docs/formats.md describes their content."""

import re

MANIFEST = "workspace.json"
VOTES = "votes.sqlite"
EMBEDDINGS = "embeddings.sqlite"
LISTINGS = "listings.sqlite"

OBJECTS = "objects.parquet"
CLASSES = "classes.json"
AREA = "area.geojson"
NEIGHBOURS = "neighbours.parquet"
ROADS = "roads.parquet"
SURROUNDINGS = "surroundings.parquet"
CONTEXT_FEATURES = "context_features.parquet"
PICTURE_LIST = "picture_list.parquet"
PICTURES = "pictures.parquet"
FILTER_ATTRIBUTES = "filter.parquet"
FILTER_SKIPS = "skipped_by_filter.parquet"
VIEWS = "views.parquet"
LINK_SKIPS = "skipped_by_link.parquet"
CANDIDATE_VIEWS = "candidate_views.parquet"
EVIDENCE = "evidence.parquet"  # the encoded street views
ENCODING_SKIPS = "skipped_by_classify.parquet"
ESTIMATED_LEVELS = "estimated_levels.parquet"
SCORES = "scores.parquet"
PREDICTIONS = "predictions.parquet"
SKIP_TABLES = {"filter": FILTER_SKIPS, "link": LINK_SKIPS, "classify": ENCODING_SKIPS}

MAP = "map.gpkg"
OVERVIEW = "map.png"
PAGE = "map.html"
SIDE_SCRIPT_SUFFIX = "-own-pictures.js"  # replaces ".html" in the name of its page
FUNNEL, FUNNEL_SCRIPT = "funnel.html", f"funnel{SIDE_SCRIPT_SUFFIX}"
SWEEP_TABLE, SWEEP_FIGURE = "sweep.csv", "sweep.png"
FILTER_REPORTS = (FUNNEL, FUNNEL_SCRIPT, SWEEP_TABLE, SWEEP_FIGURE)

# Results that users open, and may edit, in other programs.
EDITABLE_FILES = frozenset({MAP, OVERVIEW, PAGE, FUNNEL, SWEEP_TABLE, SWEEP_FIGURE})
_STAGE_FILES = EDITABLE_FILES | {
    *(OBJECTS, CLASSES, AREA, NEIGHBOURS, ROADS, PICTURE_LIST, PICTURES, FILTER_ATTRIBUTES),
    *(
        VIEWS,
        CANDIDATE_VIEWS,
        EVIDENCE,
        SURROUNDINGS,
        CONTEXT_FEATURES,
        ESTIMATED_LEVELS,
        SCORES,
        PREDICTIONS,
        *SKIP_TABLES.values(),
    ),
}


def get_evidence_file(modality: str) -> str:
    """Return the name of the table that holds the evidence rows of `modality`."""
    return f"evidence_{modality}.parquet"


def is_evidence_file(name: str) -> bool:
    """Return whether `name` is the evidence table of some modality."""
    return bool(re.fullmatch(r"evidence_\w+\.parquet", name))


def is_stage_file(name: str) -> bool:
    """Return whether a stage replaces or deletes the file `name`. Databases do not count."""
    return name in _STAGE_FILES or is_evidence_file(name)


def is_workspace_file(name: str) -> bool:
    """Return whether `name` is reserved in a workspace."""
    return is_stage_file(name) or name in (MANIFEST, EMBEDDINGS, VOTES, LISTINGS)
