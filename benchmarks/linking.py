"""`gs.link` on 500,000 cameras in Berlin, compared with a fan of shapely rays per camera."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

import groundsight as gs
from benchmarks.common import DATA_DIRECTORY, time_call

CAMERA_COUNT, BASELINE_CAMERA_COUNT, RANGE_M = 500_000, 1000, 100
RAYS_DEG = np.arange(-44.5, 45)
METRIC_CRS = "EPSG:25833"


def generate_cameras(footprints: np.ndarray, tree: shapely.STRtree) -> pd.DataFrame:
    """Return cameras outside all footprints, within 40 m per axis of a random building."""
    random = np.random.default_rng(0)
    centres = shapely.get_coordinates(shapely.centroid(random.choice(footprints, 2 * CAMERA_COUNT)))
    xy = centres + random.uniform(-40, 40, centres.shape)
    xy = np.delete(xy, tree.query(shapely.points(xy), "intersects")[0], axis=0)[:CAMERA_COUNT]
    points = gpd.GeoSeries.from_xy(*xy.T, crs=METRIC_CRS).to_crs(4326)
    cameras = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "lon": points.x, "lat": points.y})
    return cameras.assign(
        picture_id=cameras.index.astype(str),
        heading=random.uniform(0, 360, len(xy)),
        hfov=90.0,
        projection="perspective",
    )


def cast_ray_fans(
    footprints: np.ndarray, tree: shapely.STRtree, cameras: pd.DataFrame
) -> np.ndarray:
    """Return the index of the first footprint on each ray of each camera, or -1."""
    factors = pyproj.Proj(METRIC_CRS).get_factors(cameras["lon"], cameras["lat"])
    grid_headings = cameras["heading"].to_numpy() - factors.meridian_convergence
    hits = np.full((len(cameras), len(RAYS_DEG)), -1)
    for row, (origin, heading) in enumerate(
        zip(cameras[["x", "y"]].values, grid_headings, strict=True)
    ):
        angles = np.radians(heading + RAYS_DEG)
        ends = origin + RANGE_M * np.column_stack([np.sin(angles), np.cos(angles)])
        rays = shapely.linestrings(np.stack([np.broadcast_to(origin, ends.shape), ends], axis=1))
        ray, building = tree.query(rays, "intersects")
        crossings = shapely.intersection(rays[ray], footprints[building])
        farthest_first = np.argsort(-shapely.distance(shapely.Point(origin), crossings))
        hits[row, ray[farthest_first]] = building[farthest_first]
    return hits


def convert_views_to_hits(views: pd.DataFrame, objects: pd.DataFrame) -> np.ndarray:
    """Return the array of `cast_ray_fans` for the baseline's cameras, derived from `views`."""
    views = views[views["picture_id"].astype(int) < BASELINE_CAMERA_COUNT]
    rows = pd.Index(objects["object_id"]).get_indexer(views["object_id"])
    columns = 0.5 + np.tan(np.radians(RAYS_DEG)) / 2
    hits = np.full((BASELINE_CAMERA_COUNT, len(RAYS_DEG)), -1)
    for view, row in zip(views.itertuples(), rows, strict=True):
        hits[int(view.picture_id), (columns >= view.x_from) & (columns <= view.x_to)] = row
    return hits


def main() -> None:
    """Print both throughputs, and the fraction of rays on which the methods agree."""
    objects = gs.read_objects(DATA_DIRECTORY / "osm-large" / "berlin.osm.pbf")
    footprints = np.asarray(objects.to_crs(METRIC_CRS).geometry.array)
    tree = shapely.STRtree(footprints)
    cameras = generate_cameras(footprints, tree)
    expected, baseline_s = time_call(
        cast_ray_fans, footprints, tree, cameras[:BASELINE_CAMERA_COUNT]
    )
    views, link_s = time_call(lambda: gs.link(objects, cameras, range_m=RANGE_M))
    link_rate, baseline_rate = len(cameras) / link_s, BASELINE_CAMERA_COUNT / baseline_s
    print(f"shapely ray fan, excluding setup: {baseline_rate:,.0f} cameras/s")
    print(
        f"gs.link, including setup: {link_rate:,.0f} cameras/s "
        f"({len(views):,} views, {link_s:.1f} s)"
    )
    print(f"ratio: {link_rate / baseline_rate:.0f}x")
    agreement = (convert_views_to_hits(views, objects) == expected).mean()
    print(f"same building on {agreement:.2%} of rays")


if __name__ == "__main__":
    main()
