"""Statistics of the votes, as defined by Hoffmann et al., and the table of all votes."""

from collections import Counter

import pandas as pd

from groundsight.classification.label_agreement import is_use_among_labels
from groundsight.review.options import SamplingStrategy
from groundsight.summaries import AgreementCount, ReviewSummary
from groundsight.workspace.votes import Answer, ReviewItem

VOTE_COLUMNS = [
    *("object_id", "lon", "lat", "label", "osm_label", "sample", "voter", "answer", "use"),
    *("picture_id", "cast_at", "counted", "settled_use"),
]


def summarize_votes(items: list[ReviewItem], uses: pd.DataFrame) -> ReviewSummary:
    """Compare the votes with each other, the OSM labels and the predictions in `uses`.

    Only closed items are compared, so that the results cannot bias the voters of an open item.
    """
    closed = [item for item in items if item.is_closed]
    settled = [item for item in closed if item.confirmed_use]
    closed_with_label = [item for item in closed if item.osm_label]
    settled_with_label = [item for item in closed_with_label if item.confirmed_use]
    # Agreement is undefined for a single vote.
    multi_vote_items = [item for item in closed if item.votes_needed > 1]
    unanimous_counts = Counter(vote.answer for item in closed if (vote := item.unanimous_vote))
    predictions = uses[
        uses["object_id"].isin([item.object_id for item in closed]) & uses["use"].notna()
    ]
    model_uses = dict(zip(predictions["object_id"], predictions["use"], strict=True))
    predicted = [item for item in closed if item.object_id in model_uses]
    return {
        "votes": sum(len(item.votes) for item in items),
        "voters": len({vote.voter for item in items for vote in item.votes}),
        "closed": len(closed),
        "settled": len(settled),
        "full_agreement": sum(item.unanimous_vote is not None for item in multi_vote_items),
        "split": sum(item.unanimous_vote is None for item in multi_vote_items),
        "verdicts": {str(answer): unanimous_counts[answer] for answer in Answer},
        "osm_confirmed": _count_confirmed_labels(settled_with_label),
        "osm_confirmed_by_class": {
            label: _count_confirmed_labels(
                [item for item in settled_with_label if item.osm_label == label]
            )
            for label in sorted({str(item.osm_label) for item in settled_with_label})
        },
        "model_against_osm": _count_matches(
            [
                _is_use_among_osm_labels(item, model_uses[item.object_id])
                for item in predicted
                if item.osm_label
            ]
        ),
        "model_against_votes": _count_matches(
            [
                model_uses[item.object_id] == item.confirmed_use
                for item in predicted
                if item.confirmed_use
            ]
        ),
        "not_random": sum(item.sample != SamplingStrategy.BALANCED for item in closed),
    }


def _count_confirmed_labels(items: list[ReviewItem]) -> AgreementCount:
    return _count_matches([_is_use_among_osm_labels(item, item.confirmed_use) for item in items])


def _is_use_among_osm_labels(item: ReviewItem, use: str | None) -> bool:
    return is_use_among_labels(use, item.osm_label, item.other_labels)


def _count_matches(matches: list[bool]) -> AgreementCount:
    return {"right": sum(matches), "of": len(matches)}


def build_vote_table(items: list[ReviewItem]) -> pd.DataFrame:
    """Return one row per vote. `counted` is False for a vote cast after its item closed."""
    rows = [
        {
            **vars(item),
            **vars(vote),
            "counted": vote_index < item.votes_needed,
            "settled_use": item.confirmed_use,
        }
        for item in items
        for vote_index, vote in enumerate(item.votes)
    ]
    return pd.DataFrame(rows, columns=VOTE_COLUMNS)
