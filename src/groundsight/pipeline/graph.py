"""The stage graph: what each stage reads, writes and depends on."""

from collections.abc import Callable

from groundsight.options import Rule
from groundsight.pictures.sources import is_online_source
from groundsight.pipeline import fingerprints
from groundsight.pipeline.settings import FilterScope, Settings
from groundsight.pipeline.stage import Stage, StageContext
from groundsight.workspace import Summary, layout

_STAGES = "groundsight.pipeline.stages"


def declare_evidence_stage(
    modality: str,
    create_extractor: str,
    inputs: tuple[str, ...] = (),
    options: tuple[str, ...] = (),
    fingerprint: Callable[[StageContext], dict[str, str]] | None = None,
    is_enabled: Callable[[Settings], bool] = lambda _: True,
    weight: float = 1.0,
) -> Stage:
    """Return the stage that stores the evidence of one modality.

    Args:
        modality: The modality's name.
        create_extractor: "module:function" of a callable from a `StageContext` to an
            `EvidenceExtractor`.
        inputs: The files that it reads besides the objects and the classes.
        options: As in `Stage`.
        fingerprint: As in `Stage`.
        is_enabled: As in `Stage`.
        weight: The exponent of its probabilities where an object has several modalities.
    """

    def run(context: StageContext) -> Summary:
        from groundsight.pipeline.stages.evidence import write_evidence

        return write_evidence(context, modality, create_extractor, weight)

    inputs = (layout.OBJECTS, layout.CLASSES, *inputs)
    output = layout.get_evidence_file(modality)
    return Stage(
        f"{modality}_evidence", run, inputs, (output,), options, fingerprint, is_enabled=is_enabled
    )


def _has_pictures(settings: Settings) -> bool:
    return bool(settings.picture_sources)


# The registry of modalities. `classify` fuses the evidence of all of them.
# `benchmarks.fusion` selects the weights.
EVIDENCE_STAGES = [
    declare_evidence_stage(
        "street",
        f"{_STAGES}.street_evidence:StreetExtractor",
        inputs=(layout.CANDIDATE_VIEWS, layout.EVIDENCE),
        options=("encoding", "model"),
        fingerprint=fingerprints.fingerprint_model_and_votes,
        is_enabled=_has_pictures,
        weight=0.7,
    ),
    declare_evidence_stage(
        "context",
        f"{_STAGES}.context_evidence:ContextExtractor",
        inputs=(layout.CONTEXT_FEATURES,),
        fingerprint=fingerprints.fingerprint_votes,
        weight=0.8,
    ),
]


def _searches_near_objects(settings: Settings) -> bool:
    """Objects that are limited to the pictures cannot also decide where pictures are listed."""
    is_online = any(map(is_online_source, settings.picture_sources))
    return is_online and bool(settings.map_file) and not settings.near_pictures


def _filters_by_objects(settings: Settings) -> bool:
    return settings.filter_scope != FilterScope.NONE and bool(settings.map_file)


def _declare_map_layer_stage(name: str, output: str) -> Stage:
    """Return a stage that reads the map file as far as the objects extend."""
    return Stage(
        name,
        f"{_STAGES}.surroundings:write_{name}",
        inputs=(layout.PICTURE_LIST,),
        conditions={layout.PICTURE_LIST: lambda settings: settings.near_pictures},
        outputs=(output,),
        options=("map_file", "area", "near_pictures"),
        fingerprint=fingerprints.fingerprint_map_file,
    )


def build_stage_graph() -> list[Stage]:
    """Return all stages, in the order in which `map` typically runs them."""
    objects = (layout.OBJECTS, layout.NEIGHBOURS)
    filter_results = (layout.FILTER_ATTRIBUTES, layout.FILTER_SKIPS)
    usable_pictures = (layout.PICTURE_LIST, *filter_results)
    view_tables = (layout.VIEWS, layout.CANDIDATE_VIEWS, layout.EVIDENCE)
    evidence = [stage.outputs[0] for stage in EVIDENCE_STAGES]
    return [
        Stage(
            "objects",
            f"{_STAGES}.objects:write_objects",
            inputs=(layout.PICTURE_LIST,),
            conditions={layout.PICTURE_LIST: lambda settings: settings.near_pictures},
            outputs=(*objects, layout.CLASSES, layout.AREA),
            options=(
                *("map_file", "is_map_downloaded", "area", "near_pictures"),
                *("footprints", "classes", "class_file"),
            ),
            fingerprint=fingerprints.fingerprint_map_file,
        ),
        Stage(
            "pictures",
            f"{_STAGES}.pictures:write_picture_list",
            inputs=(layout.OBJECTS,),
            conditions={layout.OBJECTS: _searches_near_objects},
            outputs=(layout.PICTURE_LIST, layout.LISTINGS),
            options=("picture_sources", "picture_area", "sourcing"),
            fingerprint=fingerprints.fingerprint_picture_sources,
            is_enabled=_has_pictures,
        ),
        _declare_map_layer_stage("roads", layout.ROADS),
        _declare_map_layer_stage("surroundings", layout.SURROUNDINGS),
        Stage(
            "context_features",
            f"{_STAGES}.context_features:write_context_features",
            inputs=(*objects, layout.CLASSES, layout.ROADS, layout.SURROUNDINGS),
            outputs=(layout.CONTEXT_FEATURES,),
        ),
        Stage(
            "estimate_levels",
            f"{_STAGES}.context_evidence:write_estimated_levels",
            inputs=(layout.OBJECTS, layout.CONTEXT_FEATURES),
            outputs=(layout.ESTIMATED_LEVELS,),
        ),
        Stage(
            "filter",
            f"{_STAGES}.filter:write_filter_results",
            inputs=(layout.PICTURE_LIST, *objects),
            conditions=dict.fromkeys(objects, _filters_by_objects),
            outputs=(*filter_results, *layout.FILTER_REPORTS),
            options=("filter_scope", "filtering", "filter_encoding", "picture_sources"),
            fingerprint=fingerprints.fingerprint_seeds,
            is_enabled=_has_pictures,
        ),
        Stage(
            "link",
            f"{_STAGES}.link:write_views",
            inputs=(*usable_pictures, *objects, layout.ROADS),
            conditions={layout.ROADS: lambda settings: settings.linking.rule == Rule.FACADE},
            outputs=(layout.VIEWS, layout.LINK_SKIPS),
            options=("linking",),
            is_enabled=_has_pictures,
        ),
        Stage(
            "select_views",
            f"{_STAGES}.select_views:write_candidate_views",
            inputs=(*usable_pictures, layout.OBJECTS, layout.VIEWS),
            outputs=(layout.CANDIDATE_VIEWS,),
            options=("linking",),
            is_enabled=_has_pictures,
        ),
        Stage(
            "encode_views",
            f"{_STAGES}.encode_views:write_encoded_views",
            inputs=(layout.CANDIDATE_VIEWS, layout.CLASSES, layout.PICTURE_LIST),
            outputs=(layout.EVIDENCE, layout.ENCODING_SKIPS),
            options=("encoding", "max_views", "picture_sources"),
            fingerprint=fingerprints.fingerprint_encoder,
            needs_retry=lambda summary: "not_served" in summary["skipped"],
            is_enabled=_has_pictures,
        ),
        *EVIDENCE_STAGES,
        Stage(
            "classify",
            f"{_STAGES}.classify:write_predictions",
            inputs=(
                layout.OBJECTS,
                layout.CLASSES,
                layout.ESTIMATED_LEVELS,
                *evidence,
                *view_tables,
            ),
            outputs=(layout.SCORES, layout.PREDICTIONS),
            fingerprint=fingerprints.fingerprint_votes,
        ),
        Stage(
            "picture_table",
            f"{_STAGES}.picture_table:write_picture_table",
            inputs=(layout.PICTURE_LIST,),
            optional_inputs=(*layout.SKIP_TABLES.values(), layout.EVIDENCE),
            outputs=(layout.PICTURES,),
            is_enabled=_has_pictures,
        ),
        Stage(
            "render",
            f"{_STAGES}.render:render_map",
            inputs=(
                *(layout.PREDICTIONS, layout.SCORES, layout.EVIDENCE, layout.PICTURES),
                *(layout.OBJECTS, layout.CLASSES, layout.ROADS),
            ),
            outputs=(layout.MAP, layout.OVERVIEW, layout.PAGE),
            options=("min_confidence",),
            fingerprint=fingerprints.fingerprint_votes,
        ),
    ]
