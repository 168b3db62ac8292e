"""Fitting a `Forest` with LightGBM."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundsight._typing import FloatArray
from groundsight.errors import ModelError
from groundsight.evidence.context.forest import Forest, Matrix

_DEFAULTS = {
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "seed": 0,
    "verbosity": -1,
}


def fit_forest(
    matrix: Matrix,
    targets: NDArray[Any],
    weights: FloatArray,
    initial_scores: FloatArray,
    parameters: Mapping[str, Any],
) -> Forest:
    """Fit a forest, deterministically and on one thread.

    Args:
        matrix: Feature values, without NaN.
        targets: Class indices, or values for regression.
        weights: Row weights.
        initial_scores: Scores to which the forest's are added, of shape (rows, outputs).
        parameters: LightGBM parameters. The objective is multiclass if there are several outputs.
    """
    try:
        import lightgbm  # slow to load, and prediction does not need it
    except OSError as error:  # its wheels link to the system's OpenMP
        raise ModelError(
            "LightGBM cannot be loaded. Install OpenMP and run again: `apt install libgomp1` on "
            f"Debian or Ubuntu, `brew install libomp` on macOS. ({str(error).splitlines()[0]})"
        ) from error

    output_count = initial_scores.shape[1]
    objective = {"objective": "multiclass", "num_class": output_count} if output_count > 1 else {}
    dataset = lightgbm.Dataset(matrix, targets, weight=weights, init_score=initial_scores.squeeze())
    booster = lightgbm.train({**_DEFAULTS, **objective, **parameters}, dataset)
    trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    return _convert_trees(trees, output_count)


def _convert_trees(trees: list[dict[str, Any]], output_count: int) -> Forest:
    nodes: list[tuple[int, int, float, float]] = []  # child, feature, threshold, value
    roots, depths = [], []

    def convert_node(node: dict[str, Any], index: int) -> tuple[int, int]:
        """Write the subtree of `node` at `index`, and return its depth and its row count."""
        if "leaf_value" in node:
            nodes[index] = (index, 0, np.inf, node["leaf_value"])
            return 0, max(node.get("leaf_count", 1), 1)
        child = len(nodes)
        nodes.extend([nodes[index]] * 2)
        left_depth, left_count = convert_node(node["left_child"], child)
        right_depth, right_count = convert_node(node["right_child"], child + 1)
        count = left_count + right_count
        value = (left_count * nodes[child][3] + right_count * nodes[child + 1][3]) / count
        nodes[index] = (child, node["split_feature"], node["threshold"], value)
        return 1 + max(left_depth, right_depth), count

    for tree in trees:
        roots.append(len(nodes))
        nodes.append((0, 0, 0.0, 0.0))
        depths.append(convert_node(tree, roots[-1])[0])
    children, features, thresholds, values = np.array(nodes).reshape(-1, 4).T
    # Rounding down preserves the result of every comparison with a float32 value.
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, np.float32("-inf")), rounded)
    return Forest(
        np.zeros(output_count),
        np.array(roots, np.uint32),
        np.array(depths, np.uint32),
        children.astype(np.uint32),
        features.astype(np.uint32),
        rounded,
        values.astype(np.float32),
    )
