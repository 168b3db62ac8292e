"""Agreement between predicted uses and source labels."""

import pandas as pd
import pytest

from groundsight.classification.label_agreement import LABEL_COLUMNS, compute_label_agreement
from groundsight.taxonomy import load_classes


def compute_agreement(rows, classes):
    table = pd.DataFrame(rows, columns=["use", *LABEL_COLUMNS], dtype="str")
    return (
        compute_label_agreement(table["use"], table, classes)
        .to_numpy(object, na_value=None)
        .tolist()
    )


def test_agreement_accepts_any_label_and_is_null_for_missing_values():
    rows = [
        ("shop", "shop", "tags", None),
        ("shop", "residential", "tags", "food;shop"),
        ("shop", "residential", "tags", "workshop"),
        ("shop", None, None, None),
        (None, "shop", "tags", None),
    ]
    assert compute_agreement(rows, load_classes("urban")) == [True, True, False, None, None]


@pytest.mark.parametrize("name", ["residential", "housing"])
def test_agreement_is_null_for_residential_use_with_point_label(tmp_path, name):
    file = tmp_path / "custom.toml"
    file.write_text(f'[classes.{name}]\nlike = "residential"\n[classes.shop]\n[classes.food]\n')
    rows = [(name, "shop", "point", None), (name, "shop", "tags", None)]
    rows.append(("food", "shop", "point", None))
    assert compute_agreement(rows, load_classes(file)) == [None, False, False]
