"""Options that several subcommands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from groundsight.errors import InputError
from groundsight.options import Precision, Rule

WorkspaceArgument = Annotated[Path, Argument(metavar="WORKSPACE", help="Workspace directory.")]
OutputOption = Annotated[
    Path,
    Option("-o", "--output", metavar="WORKSPACE", help="Workspace, or a new or empty directory."),
]
JsonOption = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
OverwriteOption = Annotated[
    bool,
    Option("--overwrite", help="Replace files that were edited, or not written by this command."),
]

OsmOption = Annotated[
    Path | None,
    Option("--osm", metavar="FILE", help="OSM file: .osm.pbf, .osm(.gz, .bz2) or Geofabrik zip."),
]
ObjectsOption = Annotated[
    Path | None,
    Option(
        "--objects",
        metavar="FILE",
        help="Footprint file: GeoPackage, GeoJSON, Shapefile or Parquet.",
    ),
]
AreaOption = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_BOX",
        help="Place name, bounding box W,S,E,N or polygon file. Clips the map file; "
        "without a map file, OSM data is downloaded.",
    ),
]
LayerOption = Annotated[
    str | None, Option(metavar="NAME", help="Layer to read from the footprint file.")
]
IdColumnOption = Annotated[
    str | None, Option(metavar="NAME", help="Footprint attribute that holds the id.")
]
LabelColumnOption = Annotated[
    str | None, Option(metavar="NAME", help="Footprint attribute that holds the known use.")
]
LevelsColumnOption = Annotated[
    str | None, Option(metavar="NAME", help="Footprint attribute that holds the number of levels.")
]
HeightColumnOption = Annotated[
    str | None, Option(metavar="NAME", help="Footprint attribute that holds the height in metres.")
]
CrsOption = Annotated[
    str | None, Option(metavar="CODE", help="CRS of the footprint file, if it declares none.")
]
CLASSES_OPTION = Option(
    metavar="NAME_OR_FILE", help="Class set: urban, landuse16, function3 or a TOML file."
)

RuleOption = Annotated[
    Rule, Option("--rule", case_sensitive=False, help="Rule that links pictures to objects.")
]
RangeOption = Annotated[
    float | None,
    Option(
        "--range-m",
        "--range",
        metavar="METRES",
        help="Maximum linking distance. Default: set by --rule.",
    ),
]

ModelOption = Annotated[
    str | None,
    Option(metavar="DIR", help="Model directory from `train`, or zero-shot to disable training."),
]
MinConfidenceOption = Annotated[
    float, Option(help="Confidence below which an object is uncertain.")
]
MaxViewsOption = Annotated[int, Option(help="Maximum number of views pooled per object.")]
EncoderOption = Annotated[
    str,
    Option(
        "--encoder",
        metavar="NAME_OR_DIR",
        envvar="GROUNDSIGHT_ENCODER",
        help="SigLIP encoder: a Hugging Face model id or a directory.",
    ),
]
PrecisionOption = Annotated[
    Precision,
    Option("--precision", case_sensitive=False, help="auto is int8 on a CPU, 16-bit on a GPU."),
]
DeviceOption = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:1 or mps.")]
RayOption = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Ray cluster to run on: HOST:PORT of the head node, or auto."),
]


def select_map_file(osm: Path | None, objects: Path | None) -> Path | None:
    """Return the path of `--osm` or `--objects`, if any. Raise InputError if both are set."""
    if osm and objects:
        raise InputError(f"Use only one of --osm and --objects, got {osm} and {objects}.")
    return osm or objects
