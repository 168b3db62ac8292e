"""Loading LightGBM."""

import sys

import numpy as np
import pytest

from groundsight.errors import ModelError
from groundsight.evidence.context.boosting import fit_forest


def test_missing_openmp_names_the_package_to_install(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("import ctypes\nctypes.CDLL('libmissing.so.1')\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(ModelError, match=r"libgomp1.*libmissing"):
        fit_forest(np.zeros((2, 1), np.float32), np.zeros(2), np.ones(2), np.zeros((2, 1)), {})
