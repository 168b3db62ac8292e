"""Types of the summaries that the public functions return and that `--json` prints.

Every summary is a JSON-serializable dict. Accuracies and shares are fractions from 0 to 1. Paths
are strings. A `skipped` value counts pictures or features by skip reason.
"""

from typing import Any, NotRequired, TypedDict


class AreaSummary(TypedDict):
    """The area that the objects were clipped to."""

    km2: float
    bounds: list[float]  # west, south, east, north in WGS 84


class ObjectsSummary(TypedDict):
    """The result of `run_objects`."""

    objects: int
    buildings: int
    sites: int
    labels: dict[str, int]  # object count by class
    unlabelled: int
    skipped: dict[str, int]
    from_osm: bool  # whether outputs must credit OpenStreetMap
    crs: str  # of the map file
    id_column: str | None  # the source of object_id; None if it is the feature's number
    near_pictures: bool  # whether only objects near the pictures were read
    area: AreaSummary | None


class PicturesSummary(TypedDict):
    """The result of `run_pictures`."""

    pictures: int
    usable: int  # pictures without a skip reason
    without_heading: int  # usable pictures with no heading
    headings_from_travel: int  # usable pictures whose heading is the direction of travel
    sources: dict[str, int]  # picture count by source
    skipped: dict[str, int]


class FilterStepSummary(TypedDict):
    """The result of one filter step."""

    step: str
    left: int  # pictures remaining after the step
    share: float  # `left` as a fraction of the filter's input
    seconds: float
    ms_per_picture: float
    computed: int  # results that were not in the cache


class SweepSummary(TypedDict):
    """The result of the filter's threshold sweep."""

    description: str
    computed: int  # results that were not in the cache
    points: list[dict[str, Any]]  # keys: threshold, value, pictures, share, labelled, f1


class FilterSummary(TypedDict):
    """The result of `run_filter`."""

    preset: str
    measure: str  # the similarity measure
    thresholds: dict[str, float | None]  # keys: similarity, sure, score, size, distance_m
    description: str
    pictures: int  # the filter's input
    kept: int
    steps: list[FilterStepSummary]
    dropped: dict[str, int]  # picture count by reason
    not_filtered: int  # usable pictures from sources that the filter does not apply to
    files: dict[str, str]  # keys: funnel, and after a sweep also sweep and sweep_figure
    sweep: NotRequired[SweepSummary]


class LinkSummary(TypedDict):
    """The result of `run_link` and `run_to_link`."""

    rule: str
    range_m: float
    views: int  # pairs of a picture and an object that it shows
    objects_in_view: int
    pictures_linked: int
    skipped: dict[str, int]


class CrossValidationSummary(TypedDict):
    """Out-of-fold accuracy of the linear head, and zero-shot accuracy on the same labels."""

    labels: int
    head_accuracy: float
    zero_shot_accuracy: float
    calibration_error: float  # expected calibration error of the head


class ContextSummary(TypedDict):
    """How the map's context was used as evidence."""

    method: str  # the model: "shipped", "adapted" to local labels, "local" only, or "none"
    labels: int  # local labels that it learned from
    layers: list[str]  # the layers that the map has besides buildings
    note: str | None  # why the labels or the shipped model were not used
    confidence: str


class ClassifySummary(TypedDict):
    """The result of `run_classify`."""

    classes: str  # name of the class set
    final_uses: dict[str, int]  # building count by final_use
    final_use_sources: dict[str, int]  # building count by final_use_source, or "none"
    context: ContextSummary
    method: str | None  # of scoring pictures; None without pictures, as are device and precision
    confidence: str  # "probability" if calibrated on this area's labels, else "score"
    cross_validation: CrossValidationSummary | None  # None if no head was trained in the run
    fitted_to: int  # objects that are also in the model's training set
    device: str | None
    precision: str | None
    objects: int  # the sum of mapped, uncertain and unseen
    mapped: int
    uncertain: int
    unseen: int
    hidden: int  # unseen objects whose encoded views were all rejected
    osm_labelled: int  # mapped objects that can be compared with a label
    osm_agreeing: int  # those of them whose use matches the label
    uses: dict[str, int]  # mapped object count by class
    pictures: int
    pictures_used: int
    headings_from_travel: int  # usable pictures whose heading is the direction of travel
    unused: dict[str, int]  # count of usable pictures with no accepted view, by reason
    skipped: dict[str, int]
    views_looked_at: int  # views that have an embedding
    views_counted: int  # those of them that were accepted
    encoded: int  # crops encoded in this run
    downloaded: int  # pictures downloaded in this run
    near_pictures: bool  # whether only objects near the pictures were read
    kept_files: list[str]  # backups of output files that the user had edited
    files: dict[str, str]  # keys: map, overview, page


class MapSummary(ClassifySummary):
    """The result of `run_map`."""

    filter: FilterSummary | None  # None if no source was filtered


class DemoSummary(MapSummary):
    """The result of `run_demo`."""

    synthetic: bool  # always True


class PlanSummary(TypedDict):
    """The result of `run_plan`. Sizes, durations and the cost are estimates."""

    objects: int
    objects_seen: int  # objects with at least one selected view
    views: int  # views selected for encoding
    pictures: int
    sources: dict[str, int]  # picture count by source
    skipped: dict[str, int]
    pictures_chosen: int  # pictures with at least one selected view
    downloads: int  # those of them that must be downloaded
    megabytes: float
    download_s: int
    encoding_s: int
    cost_usd: float
    figure: str  # path of the coverage figure


class TrainSummary(TypedDict):
    """The result of `run_train`."""

    method: str
    labels: dict[str, int]  # training object count by class
    cross_validation: CrossValidationSummary | None  # None except for the linear head
    backbones: list[dict[str, Any]]  # as in the model card; empty for the linear head
    objects: int
    views: int
    files: dict[str, str]  # keys: card, weights


class MetricsSummary(TypedDict):
    """The main metrics of one method. The first three are means over the splits."""

    overall_accuracy: float
    average_accuracy: float  # mean producer's accuracy over the classes
    macro_f1: float
    calibration_error: float
    spread: dict[str, float] | None  # standard deviation by metric; None for a single split
    count: int  # test predictions in all splits
    reviewed: NotRequired[MetricsSummary]  # closed review items, against OSM labels
    validated: NotRequired[MetricsSummary]  # settled review items, against the votes


class EvaluateSummary(TypedDict):
    """The result of `run_evaluate`."""

    data: str  # short name of the dataset
    test: str | None  # short name of the separate test dataset, if any
    split: str  # "spatial", "random" or "test"
    splits: int
    methods: dict[str, MetricsSummary]
    files: dict[str, str]  # keys: metrics, report


class ExportSummary(TypedDict):
    """The result of `run_export`."""

    file: str
    objects: int
    confidence: str  # "probability" or "score"


class SuggestionsSummary(TypedDict):
    """The result of `export_suggestions`."""

    file: str
    suggestions: int  # the sum of disagrees and unlabelled
    disagrees: int  # objects whose use differs from their OSM label
    unlabelled: int
    withheld_for_licence: int  # omitted: a picture's licence is closed or unknown
    withheld_by_voters: int  # omitted: voters saw the wrong building, or none


class VotesSummary(TypedDict):
    """The result of `export_votes`."""

    file: str
    votes: int


class CropsSummary(TypedDict):
    """The result of `export_crops`. Each accepted view is written or has one reason not to be."""

    directory: str
    index: str
    crops: int
    thumbnails: int  # written crops that are smaller than requested: the picture is unavailable
    withheld_for_licence: int  # the picture's licence is closed or unknown
    withheld_own: int  # own pictures, without `include_own_pictures`
    withheld_indoor: int  # own pictures that may have been taken indoors
    unavailable: int  # neither the picture nor a thumbnail exists


class TotalsRow(TypedDict):
    """The totals of some buildings. The shares are None if there is no floor area."""

    buildings: int
    footprint_area_m2: float
    floor_area_m2: float | None  # None if no building has levels
    buildings_without_levels: int
    floor_area_share_review: float | None
    floor_area_share_label: float | None
    floor_area_share_picture: float | None
    floor_area_share_context: float | None
    floor_area_share_estimated_levels: float | None


class TotalsSummary(TypedDict):
    """The result of `run_summarize`."""

    file: str
    chart: str
    total: TotalsRow
    uses: dict[str, TotalsRow]  # by class, largest floor area first
    zones: dict[str, TotalsRow]  # by name, then "(outside zones)" if it has buildings
    outside_zones: int  # buildings; 0 without zones
    in_several_zones: int  # buildings, each counted in its smallest zone
    sites: int  # not in any total


class AgreementCount(TypedDict):
    """The number of matches (`right`) in a number of comparisons (`of`)."""

    right: int
    of: int


class ReviewSummary(TypedDict):
    """The result of `run_review` and `review_results`.

    Except for `votes` and `voters`, the values count only closed items.
    """

    votes: int
    voters: int
    closed: int  # items that have all their required votes
    settled: int  # closed items whose votes confirm a class
    full_agreement: int  # items with several votes, all equal
    split: int  # items with several votes that differ
    verdicts: dict[str, int]  # unanimous item count by answer
    osm_confirmed: AgreementCount  # settled classes against OSM labels
    osm_confirmed_by_class: dict[str, AgreementCount]  # the same, by OSM label
    model_against_osm: AgreementCount
    model_against_votes: AgreementCount
    not_random: int  # items that were not drawn by balanced random sampling
