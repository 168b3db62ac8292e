"""Context evidence: a building's use and levels from its footprint and its surroundings."""

from groundsight.evidence.context.adaptation import LocalUseModel, fit_local_uses
from groundsight.evidence.context.blocks import NO_FOLD, assign_folds, compute_blocks
from groundsight.evidence.context.columns import FEATURE_COLUMNS
from groundsight.evidence.context.explanations import explain_uses
from groundsight.evidence.context.features import compute_context_features, drop_layers
from groundsight.evidence.context.levels import LocalLevelsModel, fit_local_levels, predict_levels
from groundsight.evidence.context.model import (
    CLASS_NAMES,
    CREDIT,
    GROUP_NAMES,
    ContextModel,
    load_model,
    sum_groups,
)
from groundsight.evidence.context.surroundings import Surroundings, detect_available_layers
from groundsight.evidence.context.uses import predict_uses

__all__ = [
    "CLASS_NAMES",
    "CREDIT",
    "FEATURE_COLUMNS",
    "GROUP_NAMES",
    "NO_FOLD",
    "ContextModel",
    "LocalLevelsModel",
    "LocalUseModel",
    "Surroundings",
    "assign_folds",
    "compute_blocks",
    "compute_context_features",
    "detect_available_layers",
    "drop_layers",
    "explain_uses",
    "fit_local_levels",
    "fit_local_uses",
    "load_model",
    "predict_levels",
    "predict_uses",
    "sum_groups",
]
