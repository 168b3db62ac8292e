import geopandas as gpd
import matplotlib
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageColor
from scipy import ndimage

from groundsight.outputs import map_sampling
from groundsight.outputs.figures.overview import draw_overview
from groundsight.outputs.figures.style import use_figure_style
from groundsight.outputs.figures.viewport import ProjectedMap
from groundsight.outputs.map_sampling import open_map_sampler
from groundsight.outputs.symbology import (
    build_legend_entries,
    compute_tint,
    count_display_categories,
)
from groundsight.schemas import USE_COLUMNS, WGS84, conform_to_schema

pytestmark = pytest.mark.filterwarnings("error")

BLUE, RED, GREEN = (0, 0, 255), (255, 0, 0), (0, 255, 0)
PALE_BLUE = ImageColor.getrgb(compute_tint("#0000ff"))
MAIN_MAP_SLICE = np.s_[130:1030, 40:1400]
EMPTY_ROADS = gpd.GeoDataFrame({"highway": []}, geometry=[], crs=WGS84)
EMPTY_CAMERAS = pd.DataFrame({"lon": [], "lat": [], "heading": []})


def build_square_uses(*rows, lon=13.4, lat=52.5, source="picture"):
    """Return a use table of squares from (use, east_m, north_m, side_m) tuples."""
    projection = pyproj.Proj(proj="aeqd", lon_0=lon, lat_0=lat, ellps="WGS84")
    boxes = [
        shapely.box(x - side / 2, y - side / 2, x + side / 2, y + side / 2)
        for _, x, y, side in rows
    ]
    geometries = shapely.transform(
        boxes, lambda x, y: projection(x, y, inverse=True), interleaved=False
    )
    table = {
        "use": [row[0] if source == "picture" else None for row in rows],
        "status": ["mapped" if row[0] and source == "picture" else "unseen" for row in rows],
        "final_use": [row[0] for row in rows],
        "final_use_source": [source if row[0] else None for row in rows],
        "kind": "building",
        "n_views": 1,
    }
    return conform_to_schema(gpd.GeoDataFrame(table, geometry=geometries, crs=WGS84), USE_COLUMNS)


@pytest.fixture
def render_overview(tmp_path, classes):
    def render_overview(uses, cameras=EMPTY_CAMERAS, roads=EMPTY_ROADS):
        path, special_text = tmp_path / "map.png", "$\\broken{$ 東京"
        with open_map_sampler(tmp_path, lambda rows: uses.iloc[rows]) as sampler:
            for start in range(0, len(uses), 500):
                sampler.add_batch(uses[start : start + 500])
            draw_overview(
                sampler,
                path,
                classes,
                cameras=cameras,
                picture_count=len(cameras),
                roads=[roads],
                attribution=special_text,
                title=special_text,
            )
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB"))

    return render_overview


def find_pixels(colour, pixels):
    return np.argwhere((pixels == colour).all(axis=2))


@pytest.mark.parametrize(("lon", "lat"), [(0, 0), (15.6, 78.2), (180, -16.8)])
def test_overview_preserves_aspect_and_orientation(render_overview, lon, lat):
    uses = build_square_uses(
        ("home", 0, 0, 30), ("shop", 40, 40, 10), (None, 9000, 0, 10), lon=lon, lat=lat
    )
    pixels = render_overview(uses)[MAIN_MAP_SLICE]
    home, shop = find_pixels(BLUE, pixels), find_pixels(RED, pixels)
    height, width = np.ptp(home, axis=0)
    assert width == pytest.approx(height, abs=2)
    assert width > 200  # the distant building without a use does not widen the viewport
    shift = shop.mean(axis=0) - home.mean(axis=0)
    assert shift == pytest.approx(np.array([-40, 40]) * width / 30, rel=0.02)


def test_overview_shows_sparse_objects_in_main_map_and_insets(render_overview):
    pixels = render_overview(
        build_square_uses(("home", 0, 0, 10), ("shop", 12, 0, 10), ("park", 30_000, 5000, 10))
    )
    for colour in (BLUE, RED, GREEN):
        assert len(find_pixels(colour, pixels[MAIN_MAP_SLICE])) > 20
        assert len(find_pixels(colour, pixels[MAIN_MAP_SLICE[0].stop :])) > 500


def test_overview_draws_holes_and_confirmed_uses(render_overview, uses):
    pixels = render_overview(uses)[MAIN_MAP_SLICE]
    row, column = find_pixels(BLUE, pixels).mean(axis=0).astype(int)
    assert pixels[row, column].min() > 240
    assert len(find_pixels(GREEN, pixels)) > 1000
    assert len(find_pixels(RED, pixels)) == 0  # the uncertain shop has no solid colour


def test_overview_draws_roads_and_cameras_without_seen_objects(render_overview):
    uses = build_square_uses((None, 0, 0, 20))
    road = shapely.LineString([(13.39, 52.5003), (13.41, 52.5003)])
    roads = gpd.GeoDataFrame({"highway": ["primary"]}, geometry=[road], crs=WGS84)
    cameras = pd.DataFrame({"lon": [13.4, None], "lat": [52.4998, None], "heading": [None, 1.0]})
    baseline = render_overview(uses)[MAIN_MAP_SLICE]
    road_rows = np.flatnonzero(
        (render_overview(uses, roads=roads)[MAIN_MAP_SLICE] != baseline).any(axis=(1, 2))
    )
    camera_rows = np.flatnonzero(
        (render_overview(uses, cameras)[MAIN_MAP_SLICE] != baseline).any(axis=(1, 2))
    )
    assert road_rows.max() < len(baseline) / 2 < camera_rows.min()


def test_overview_ignores_caller_rcparams(render_overview, uses):
    expected = render_overview(uses)
    with matplotlib.rc_context({"savefig.dpi": 20, "figure.facecolor": "black"}):
        assert np.array_equal(render_overview(uses), expected)
        assert matplotlib.rcParams["text.parse_math"]


def test_viewport_fits_large_site_near_camera():
    uses = build_square_uses(("home", 0, 0, 10), ("park", 5030, 0, 10_000))
    projected_map = ProjectedMap(
        uses, pd.DataFrame({"lon": [13.4], "lat": [52.5], "heading": [90]}), EMPTY_ROADS
    )
    assert projected_map.fit_viewport(projected_map.focus_rows, 1).width_m < 200


def test_find_densest_clusters_sorts_by_density():
    uses = build_square_uses(
        ("home", 0, 0, 10), *(("shop", 9000 + 20 * index, 0, 10) for index in range(3))
    )
    clusters = ProjectedMap(uses, EMPTY_CAMERAS, EMPTY_ROADS).find_densest_clusters(8)
    assert [rows.tolist() for rows in clusters] == [[1, 2, 3], [0]]


def test_legend_counts_confirmed_use_missing_from_class_set(uses, classes):
    uses.loc[2, "confirmed_use"] = "mill"
    entries = build_legend_entries(count_display_categories(uses), classes)
    assert {entry.name: entry.counts for entry in entries} == {
        "home": {"mapped": 1},
        "mill": {"known": 1},
        "park": {"known": 1},
        "shop": {"uncertain": 1},
    }


def test_overview_without_pictures_draws_every_building(render_overview, monkeypatch):
    monkeypatch.setattr(map_sampling, "MAX_SAMPLE_SIZE", 10)
    homes = [("home", 200 * (index % 30), 200 * (index // 30), 10) for index in range(600)]
    uses = pd.concat(
        [
            build_square_uses(*homes, source="context"),
            build_square_uses(("shop", 9000, 0, 10), source="label"),
        ],
        ignore_index=True,
    )
    pixels = render_overview(uses)[MAIN_MAP_SLICE]
    assert ndimage.label((pixels == PALE_BLUE).all(axis=2))[1] > 590  # insets' letters hide some
    assert len(find_pixels(BLUE, pixels)) == 0
    assert len(find_pixels(RED, pixels)) > 0


def test_overview_shows_whole_town_and_insets_of_seen_objects(render_overview):
    homes = [("home", 1000 * index, 0, 10) for index in range(1, 9)]
    uses = pd.concat(
        [build_square_uses(("shop", 0, 0, 10)), build_square_uses(*homes, source="context")],
        ignore_index=True,
    )
    pixels = render_overview(uses)
    assert ndimage.label((pixels[MAIN_MAP_SLICE] == PALE_BLUE).all(axis=2))[1] == len(homes)
    assert len(find_pixels(RED, pixels[MAIN_MAP_SLICE[0].stop :])) > 500


def test_overview_marks_label_that_pictures_contradict(render_overview):
    uses = build_square_uses(("home", 0, 0, 30)).assign(osm_label="home", final_use_source="label")
    agreeing, disputed = (
        len(find_pixels(BLUE, render_overview(uses.assign(agrees_with_osm=agrees))[MAIN_MAP_SLICE]))
        for agrees in (True, False)
    )
    assert agreeing - disputed > 50


def test_overview_dots_include_rare_use(render_overview):
    homes = [("home", 100 * (index % 50), 100 * (index // 50), 10) for index in range(2500)]
    pixels = render_overview(build_square_uses(("shop", 2000, 2000, 10), *homes))[MAIN_MAP_SLICE]
    assert len(find_pixels(RED, pixels)) > 4
    assert len(find_pixels(BLUE, pixels)) > 2500 * 4


def test_overview_preserves_use_proportions_at_small_scale(render_overview):
    town = [
        ("home" if index else "shop", 20 * (index % 40), 20 * (index // 40), 10)
        for index in range(1200)
    ]
    uses = build_square_uses(*town, *((use, x + 500_000, y, side) for use, x, y, side in town))
    pixels = render_overview(uses)[MAIN_MAP_SLICE]
    assert len(find_pixels(BLUE, pixels)) > 20 * len(find_pixels(RED, pixels))


def test_insets_are_complete_when_map_is_subsampled(render_overview, monkeypatch):
    town = [("home", 30 * (index % 8), 30 * (index // 8), 10) for index in range(64)]
    uses = build_square_uses(*town, *(("shop", x + 50_000, y, side) for _, x, y, side in town))
    monkeypatch.setattr(map_sampling, "MAX_SAMPLE_SIZE", 40)
    pixels = render_overview(uses)
    for colour in (BLUE, RED):
        assert len(find_pixels(colour, pixels[MAIN_MAP_SLICE])) > 20
        houses = (pixels[MAIN_MAP_SLICE[0].stop :] == colour).all(axis=2)
        assert ndimage.label(houses)[1] == len(town)


def test_figure_style_uses_fallback_font_for_japanese():
    def render_text(text):
        with use_figure_style():
            figure = Figure((1, 1))
            figure.text(0.1, 0.5, text, weight="bold")
            FigureCanvasAgg(figure).draw()
            return np.asarray(figure.canvas.buffer_rgba()), matplotlib.rcParams["font.family"]

    tokyo, fonts = render_text("東京")
    if len(fonts) == 1:
        pytest.skip("no CJK font is installed")
    assert not np.array_equal(tokyo, render_text("大阪")[0])
