"""A finished workspace of any size with synthetic uses, built without a model."""

import io
import math

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from PIL import Image

from groundsight.classification.label_agreement import compute_label_agreement
from groundsight.io.fingerprints import compute_digest, compute_file_fingerprint
from groundsight.outputs.geopackage import read_geopackage, write_geopackage
from groundsight.pipeline.stages.render import write_map_files
from groundsight.schemas import (
    OBJECT_COLUMNS,
    USE_COLUMNS,
    WGS84,
    build_picture_table,
    conform_to_schema,
)
from groundsight.taxonomy import load_classes
from groundsight.workspace import StageRecord, open_workspace
from groundsight.workspace.layout import CLASSES, EVIDENCE, MAP, OBJECTS, PICTURES, ROADS, SCORES

ORIGIN = (13.4, 52.5)
STEP_DEG = (0.0004, 0.00025)  # 27 m from one building to the next
_CORNERS = [(-6, -6), (-2, -6), (-2, -5), (6, -5), (6, 4), (4, 4), (4, 6), (-5, 6), (-6, 3)]
_OUTLINE = np.array(_CORNERS) * STEP_DEG / 20
MARKUP, FORMULA = "<img src=x onerror=alert(1)></script>", "=1+1"

# The default objects of a test workspace, with the ids way/1, way/2 and so on.
STREET_OBJECTS = pd.DataFrame(
    [
        ("Hôtel du Parc", "hotel", 0.9, "hotel", "panoramax", "CC-BY-SA-4.0"),
        (MARKUP, "shop", 0.8, "residential", "table", None),
        (FORMULA, "residential", 0.7, None, "folder", "© Ada"),
        (None, "residential", 0.3, None, "mapillary", "CC-BY-SA-4.0"),
        (None, "shop", 0.95, None, "streetview", "google-terms"),
        (None, "residential", 0.6, "shop", "flickr", "all-rights-reserved"),
        (None, None, None, "shop", None, None),
    ],
    columns=["name", "use", "confidence", "label", "source", "licence"],
)


def compute_grid_coordinates(count):
    """Return the (lon, lat) of `count` points on a square grid, row by row."""
    row, column = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    return np.column_stack([column, row]) * STEP_DEG + ORIGIN


def generate_random_objects(count):
    """Return `count` seeded random rows with the columns of `STREET_OBJECTS`."""
    rng = np.random.default_rng(0)
    names = np.array([use.name for use in load_classes("urban").for_kind("building")])
    uses = names[(rng.geometric(0.35, count) - 1) % len(names)]
    labels = np.where(rng.random(count) < 0.7, uses, rng.choice(names, count))
    return pd.DataFrame(
        {
            "name": pd.Series([f"House {index}" for index in range(count)])[::10],
            "use": pd.Series(uses),
            "confidence": pd.Series(rng.uniform(0.35, 1, count)),
            "label": pd.Series(labels)[::3],
            "source": "panoramax",
            "licence": "CC-BY-SA-4.0",
        }
    )


def build_finished_workspace(
    root, attributes=STREET_OBJECTS, *, classes="urban", from_osm=True, views_each=1, photos=True
):
    """Write or overwrite a workspace with a building per row of `attributes`, and return `root`.

    Each building with a use gets `views_each` views. With `photos`, their files are written too.
    """
    class_set, (lon, lat) = load_classes(classes), compute_grid_coordinates(len(attributes)).T
    table = gpd.GeoDataFrame(
        attributes.assign(
            object_id=[f"way/{row + 1}" for row in range(len(attributes))], kind="building"
        ),
        geometry=shapely.polygons(compute_grid_coordinates(len(attributes))[:, None] + _OUTLINE),
        crs=WGS84,
    )
    objects = conform_to_schema(table, OBJECT_COLUMNS)[[*OBJECT_COLUMNS, "geometry"]]
    seen = table["use"].notna()
    uses = table.assign(
        status=np.select([~seen, table["confidence"] >= 0.5], ["unseen", "mapped"], "uncertain"),
        n_views=seen * views_each,
        osm_label=table["label"],
        agrees_with_osm=compute_label_agreement(table["use"], objects, class_set),
        confidence_kind="score",
        **_build_final_columns(table, class_set),
    )
    scores = {
        name: np.where(table["use"] == name, table["confidence"], (1 - table["confidence"]) / 30)
        for name in class_set.names
    }
    with open_workspace(root, create=True) as workspace:

        def write_tables():
            pictures, evidence = _build_view_tables(
                table.assign(lon=lon, lat=lat)[seen], views_each
            )
            if photos:
                _write_photos(workspace.root / "photos", pictures, evidence)
            (workspace.root / CLASSES).write_text(class_set.model_dump_json(), encoding="utf-8")
            workspace.write_table(OBJECTS, objects)
            workspace.write_table(PICTURES, build_picture_table(pictures))
            workspace.write_table(EVIDENCE, evidence)
            workspace.write_table(
                SCORES, pd.DataFrame({"object_id": table["object_id"], **scores})[seen]
            )
            workspace.write_table(ROADS, _build_roads(lon, lat)[: None if from_osm else 0])
            columns = [*USE_COLUMNS, "geometry"]
            attribution = (
                "© OpenStreetMap contributors, ODbL 1.0" if from_osm else f"Footprints: {MARKUP}"
            )
            write_geopackage(
                [conform_to_schema(uses, USE_COLUMNS)[columns]],
                workspace.root / MAP,
                class_set,
                attribution=attribution,
            )
            return {"confidence": "score", "objects": len(uses)}

        summaries = {"objects": {"from_osm": from_osm}, "pictures": {}, "render": write_tables()}
        outputs = {"objects": [OBJECTS], "pictures": [PICTURES], "render": [EVIDENCE, SCORES, MAP]}
        for stage, summary in summaries.items():
            workspace.finish_stage(
                stage, StageRecord("run", outputs=outputs[stage], summary=summary)
            )
    return root


def _build_final_columns(table, class_set):
    """The optional column `estimate` of a plan is the use from map context."""
    candidates = table.reindex(columns=["label", "use", "estimate"]).astype("str")
    final_use = candidates["label"].fillna(candidates["use"]).fillna(candidates["estimate"])
    sources = candidates.notna().set_axis(["label", "picture", "context"], axis=1).idxmax(axis=1)
    return {
        "final_use": final_use,
        "final_use_source": sources.where(final_use.notna()),
        "final_group": final_use.map(class_set.groups),
        "final_confidence": table["confidence"].where(sources != "label"),
    }


def write_workspace_page(root):
    """Write the map files of a synthetic workspace as `render` does, and return map.html."""
    with open_workspace(root) as workspace:
        write_map_files(workspace, [read_geopackage(root / MAP)], "Test data")
    return root / "map.html"


def _build_view_tables(seen, views_each):
    views = pd.DataFrame(seen[["object_id", "source", "licence", "lon", "lat"]])
    views = views.merge(pd.DataFrame({"rank": range(views_each)}), how="cross")
    picture_id = "p" + views.index.astype("str")
    views = views.assign(
        picture_id=picture_id,
        lat=views["lat"] - STEP_DEG[1] / 2,
        lon=views["lon"] + views["rank"] * 0.00005,
        author="Ada " + MARKUP,
        url=("https://pictures.example/" + picture_id).where(views["source"] != "folder"),
        taken_at=pd.Timestamp("2024-05-17", tz="UTC"),
        path=pd.Series(index=views.index, dtype="str"),
        file_stamp="",
    )
    views.loc[views["source"] == "table", "url"] = "javascript:alert(1)"
    camera = {"projection": "perspective", "hfov": 90.0, "vfov": np.nan, "pitch": np.nan}
    window = {"from_deg": -30.0, "to_deg": 30.0, "typical_distance_m": 7.0, "height_m": 6.0}
    evidence = views.drop(columns=["source", "url", "lon", "lat"]).assign(
        key=list(map(compute_digest, picture_id)),
        bearing=0.0,
        inside=False,
        counts=True,
        **camera,
        **window,
    )
    evidence["room_score"] = 0.0
    return views.drop(columns=["object_id", "rank"]), evidence


def _write_photos(directory, pictures, evidence):
    """Write each picture in its own solid colour, which identifies the source of a crop."""
    directory.mkdir(exist_ok=True)
    paths = [str(directory / f"{picture_id}.png") for picture_id in pictures["picture_id"]]
    for index, path in enumerate(paths):
        Image.new("RGB", (400, 300), get_photo_colour(index)).save(path)
    for table in (pictures, evidence):
        table["path"], table["file_stamp"] = paths, list(map(compute_file_fingerprint, paths))


def get_photo_colour(index):
    return (30 + 35 * index % 220, 120, 60)


def is_crop_of_photo(webp, index):
    """Return whether the WebP bytes have the colour of the photo with this `index`."""
    colour = Image.open(io.BytesIO(webp)).convert("RGB").getpixel((50, 50))
    return np.abs(np.subtract(colour, get_photo_colour(index))).max() < 8


def _build_roads(lon, lat):
    """Return a road between each pair of rows of buildings, in segments ten buildings long."""
    starts = np.column_stack([lon[::10], lat[::10] - STEP_DEG[1] / 2])
    lines = shapely.linestrings(
        np.stack([starts, starts + np.array([10 * STEP_DEG[0], 0])], axis=1)
    )
    names = [f"Street {index // 10}" for index in range(len(lines))]
    return gpd.GeoDataFrame({"highway": "residential", "name": names}, geometry=lines, crs=WGS84)
