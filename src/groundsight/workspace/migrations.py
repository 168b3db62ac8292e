"""Reading the manifests of earlier format versions. The tables need no migration."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from groundsight.workspace import layout

type JsonObject = dict[str, Any]


def migrate_version_1(content: JsonObject, directory: Path) -> JsonObject:
    """Return a version 1 manifest as version 2.

    A finished map stays finished, and the options that were last used still hold. The records
    have no groundsight version, so the next run repeats every stage whose inputs are available.
    """
    stages = dict(_convert_stages(content["stages"], directory))
    if "render" in stages:
        sources = stages.keys() & {"objects", "pictures"}
        stages["render"]["inputs"] = {name: stages[name]["run_id"] for name in sources}
    return {"stages": stages, "input_files": {}, "directory": content.get("folder")}


def _convert_stages(stages: JsonObject, directory: Path) -> Iterator[tuple[str, JsonObject]]:
    for name, stage in stages.items():
        settings = stage["settings"]
        record = {"run_id": stage["key"], "outputs": stage["outputs"], "summary": stage["summary"]}
        match name:
            case "objects":
                options = _convert_object_options(stage, directory)
                record |= {"options": options, "fingerprints": settings.get("stamps", {})}
            case "pictures":
                yield "picture_table", {"outputs": [layout.PICTURES]}
                options = {
                    "picture_sources": settings["sources"],
                    "picture_area": settings["area"],
                    "sourcing": settings["options"],
                }
                record |= {"options": options, "fingerprints": settings["listings"]}
                record["outputs"] = [layout.PICTURE_LIST]
            case "filter":
                options = {
                    "filter_scope": settings["scope"],
                    "filtering": settings["options"],
                    "filter_encoding": settings["encoding"],
                }
                record |= {"run_id": None, "options": options}
            case "link":
                record |= {"run_id": None, "options": {"linking": settings}}
            case "classify":
                yield "encode_views", {"outputs": [layout.EVIDENCE], "options": settings}
                yield "classify", {"outputs": [layout.SCORES]}
                name = "render"
        yield name, record


def _convert_object_options(stage: JsonObject, directory: Path) -> JsonObject:
    settings = stage["settings"]
    options = {
        "map_file": settings["source"],
        "is_map_downloaded": settings["downloaded"],
        "area": None,
        **{name: settings[name] for name in ("near_pictures", "footprints", "class_file")},
    }
    with suppress(OSError, ValueError):  # `map` rewrites these files if they are lost
        options["classes"] = json.loads((directory / layout.CLASSES).read_bytes())
        if stage["summary"].get("area"):
            import shapely

            options["area"] = shapely.from_geojson((directory / layout.AREA).read_bytes()).wkb_hex
    return options
