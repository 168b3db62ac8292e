"""3D geometry of the demo town: textured faces of buildings, sites, streets and vegetation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from PIL import Image

from groundsight.demo.facades import create_wall_canvas, draw_facade, draw_tower_wall
from groundsight.demo.layout import (
    BRICK_COLOUR,
    COURTYARD_WING_M,
    GARDEN_ROAD_Y,
    HEDGE_OCCLUDED_PLOT,
    PLOTS,
    STREETS,
    Plot,
    Point,
)
from groundsight.demo.raycast import Face
from groundsight.demo.textures import TEXTURE_SIZE_M, Canvas, generate_texture, scale_brightness

type FaceIterator = Iterator[Face]

_ASPHALT_COLOUR = "#66676a"
_CAR_COLOURS = ("#b9bcc0", "#8f1d1d", "#20242a", "#e9e9e6", "#274a7c", "#5c6166")
# Side profile of a car from front to rear, as (distance, height) in metres.
_CAR_PROFILE = [
    (0, 0.25),
    (0.05, 0.75),
    (1.1, 0.92),
    (1.8, 1.42),
    (3.3, 1.42),
    (4, 0.95),
    (4.2, 0.25),
]


def build_town_faces() -> Iterator[tuple[str, Face]]:
    """Yield (object ID, face) for every face. The ID is empty for unmapped scenery."""
    builders = {"park": _build_park, "car park": _build_car_park, "canopy": _build_filling_station}
    for plot in PLOTS:
        yield from (
            (plot.object_id, face) for face in builders.get(plot.style, _build_building)(plot)
        )
    yield from (
        ("", face)
        for face in (*_build_hedge(HEDGE_OCCLUDED_PLOT), *_build_streets(), *_build_terrain())
    )


def _build_vertical_face(
    start: Point, end: Point, bottom_m: float, top_m: float, texture: Image.Image
) -> Face:
    return Face(
        (*start, bottom_m), (*np.subtract(end, start), 0), (0, 0, top_m - bottom_m), texture
    )


def _list_edges(corners: Sequence[Point]) -> list[tuple[Point, Point]]:
    return list(pairwise([*corners, corners[0]]))


def _compute_rectangle_corners(centre: Point, width_m: float, depth_m: float) -> list[Point]:
    signs = ((-1, -1), (1, -1), (1, 1), (-1, 1))
    return [(centre[0] + x * width_m / 2, centre[1] + y * depth_m / 2) for x, y in signs]


def _build_prism(
    corners: Sequence[Point], bottom_m: float, top_m: float, texture: Image.Image
) -> FaceIterator:
    return (_build_vertical_face(*side, bottom_m, top_m, texture) for side in _list_edges(corners))


def _build_tiled_face(
    corners: Sequence[Point], near_m: float, far_m: float, material: Image.Image
) -> Face:
    """Return a horizontal or sloping rectangle tiled with `material`.

    `near_m` is the height of the first two corners, and `far_m` that of the others.
    """
    u_edge = (*np.subtract(corners[1], corners[0]), 0)
    v_edge = (*np.subtract(corners[3], corners[0]), far_m - near_m)
    repeats = (
        float(np.linalg.norm(u_edge)) / TEXTURE_SIZE_M,
        float(np.linalg.norm(v_edge)) / TEXTURE_SIZE_M,
    )
    return Face((*corners[0], near_m), u_edge, v_edge, material, repeats)


def _clip_to_triangle(canvas: Canvas) -> Image.Image:
    canvas.clip_to_polygon([(0, 0), (canvas.width_m, 0), (canvas.width_m / 2, canvas.height_m)])
    return canvas.image


def _build_building(plot: Plot) -> FaceIterator:
    corners = plot.compute_corners()
    front, side = (
        draw_facade(plot, plot.width_m, front=True),
        draw_facade(plot, plot.depth_m, front=False),
    )
    back = draw_facade(plot, plot.width_m, front=False)
    for endpoints, texture in zip(_list_edges(corners), (front, side, back, side), strict=True):
        yield _build_vertical_face(*endpoints, 0, plot.eaves_height_m, texture)
    if plot.style == "courtyard":
        inner = draw_facade(plot, plot.width_m - 2 * COURTYARD_WING_M, front=False)
        yield from _build_prism(
            plot.compute_corners(COURTYARD_WING_M), 0, plot.eaves_height_m, inner
        )
    elif plot.style == "church":
        yield from _build_pitched_roof(plot, [*corners[1:], corners[0]], plot.eaves_height_m + 4.5)
        yield from _build_steeple(plot)
    elif plot.height_m > plot.eaves_height_m + 1:
        yield from _build_pitched_roof(plot, corners, plot.height_m)
        chimney = _compute_rectangle_corners(
            plot.compute_point(plot.width_m / 3, plot.depth_m / 3), 0.8, 0.6
        )
        yield from _build_prism(
            chimney, plot.eaves_height_m, plot.height_m, generate_texture("rough", BRICK_COLOUR)
        )


def _build_pitched_roof(plot: Plot, corners: list[Point], ridge_m: float) -> FaceIterator:
    """Yield two slopes and two gables. The ridge is parallel to the first edge of `corners`."""
    tiles = generate_texture("tiles", "#9a5138" if plot.number % 3 == 2 else "#55565c")
    for a, b, c, d in (corners, [*corners[2:], *corners[:2]]):
        ridge = [((p[0] + q[0]) / 2, (p[1] + q[1]) / 2) for p, q in ((b, c), (a, d))]
        yield _build_tiled_face([a, b, *ridge], plot.eaves_height_m, ridge_m, tiles)
        gable = create_wall_canvas(plot, math.dist(b, c), ridge_m - plot.eaves_height_m)
        yield _build_vertical_face(b, c, plot.eaves_height_m, ridge_m, _clip_to_triangle(gable))


def _build_steeple(plot: Plot) -> FaceIterator:
    width_m, tower_m, tip_m = 4.4, 13.0, plot.height_m - 1.6
    centre = plot.compute_point(0, width_m / 2 - 0.02)  # 2 cm in front of the nave's wall
    corners = _compute_rectangle_corners(centre, width_m, width_m)
    yield from _build_prism(corners, 0, tower_m, draw_tower_wall(plot, width_m, tower_m))
    slates = Canvas(width_m, tip_m - tower_m)
    slates.fill_texture(generate_texture("tiles", "#4c5158"))
    for start, end in _list_edges(corners):
        apex_offset = np.subtract(centre, np.add(start, end) / 2)
        u_edge = (*np.subtract(end, start), 0)
        yield Face(
            (*start, tower_m), u_edge, (*apex_offset, slates.height_m), _clip_to_triangle(slates)
        )
    cross = Canvas(1.2, 2)
    cross.draw_rectangle(0.6, 0, 0.16, 2, "#30281c")
    cross.draw_rectangle(0.6, 1.25, 1.2, 0.16, "#30281c")
    yield from _build_crossed_billboards(centre, cross, plot.height_m - cross.height_m)


def _build_crossed_billboards(
    position: Point, canvas: Canvas, bottom_m: float = 0.0
) -> FaceIterator:
    """Yield two perpendicular copies of `canvas`, which appear solid from any direction."""
    (x, y), half_width_m = position, canvas.width_m / 2
    for dx, dy in ((half_width_m, 0), (0, half_width_m)):
        endpoints = (x - dx, y - dy), (x + dx, y + dy)
        yield _build_vertical_face(*endpoints, bottom_m, bottom_m + canvas.height_m, canvas.image)


def _build_billboard(plot: Plot, right_m: float, back_m: float, canvas: Canvas) -> Face:
    """Return a vertical face on the plot that shows `canvas` towards the street."""
    left, right = (
        plot.compute_point(right_m + side * canvas.width_m / 2, back_m) for side in (-1, 1)
    )
    return _build_vertical_face(left, right, 0, canvas.height_m, canvas.image)


def _build_filling_station(plot: Plot) -> FaceIterator:
    soffit_m = plot.height_m - 1.6
    fascia = Canvas(plot.width_m, 1.6)
    fascia.draw_sign(plot.width_m / 2, 0, plot.width_m, 1.6, plot.sign_text, plot.trim_colour)
    fascia.draw_rectangle(plot.width_m / 2, 0, plot.width_m, 0.15, "#f0cf2a")
    yield from _build_prism(plot.compute_corners(), soffit_m, plot.height_m, fascia.image)
    yield _build_tiled_face(
        plot.compute_corners(), soffit_m, soffit_m, generate_texture("sheet", "#b4b5b2")
    )
    yield _build_tiled_face(
        plot.compute_corners(), 0.04, 0.04, generate_texture("rough", "#7d7c78")
    )
    pump = Canvas(1.6, 2.4)
    pump.draw_rectangle(0.8, 0, 1.1, 2.4, plot.wall_colour)
    pump.draw_sign(0.8, 1.95, 1.1, 0.45, "FUEL", plot.trim_colour)
    pump.draw_rectangle(0.8, 1.35, 0.8, 0.4, "#20262a")
    pump.draw_rectangle(0.8, 0, 1.1, 0.8, plot.trim_colour)
    for x in (0.12, 1.48):
        pump.draw_rectangle(x, 0.5, 0.05, 1.7, "#151515")
        pump.draw_rectangle(x, 1.1, 0.2, 0.3, "#c22b20")
    for right_m in (-6, 0, 6):
        column = _compute_rectangle_corners(plot.compute_point(right_m, 4), 0.45, 0.45)
        yield from _build_prism(column, 0, soffit_m, generate_texture("plaster", plot.wall_colour))
        for offset_m in (-1.1, 1.1):
            yield _build_billboard(plot, right_m + offset_m, 3, pump)
    yield from _build_car(plot.compute_point(1, 6), (1, 0), _CAR_COLOURS[1])


def _build_car(front_position: Point, direction: Point, colour: str) -> FaceIterator:
    side = Canvas(_CAR_PROFILE[-1][0], 1.45)
    side.draw_polygon(_CAR_PROFILE, colour)
    side.draw_polygon([(1.35, 0.95), (1.87, 1.34), (3.22, 1.34), (3.7, 0.95)], "#27323c")
    side.draw_rectangle(2.55, 0.3, 0.05, 1.05, scale_brightness(colour, 0.6))
    for x in (0.85, 3.35):
        side.draw_ellipse(x, 0, 0.68, 0.68, "#141414")
        side.draw_ellipse(x, 0.15, 0.38, 0.38, "#a8abae")
    end = Canvas(1.75, 0.6)
    end.fill_texture(generate_texture("plaster", colour))
    end.draw_rectangle(0.875, 0, 1.75, 0.15, "#1c1c1e")
    end.draw_rectangle(0.875, 0.22, 0.5, 0.1, "#eeeeea")
    for x in (0.25, 1.5):
        end.draw_rectangle(x, 0.38, 0.36, 0.12, "#d8543c")
    paint, glass = generate_texture("plaster", colour), generate_texture("glass", "#34424e")
    start, forward = np.array([*front_position, 0]), np.array([*direction, 0])
    width, up = np.cross(forward, (0, 0, end.width_m)), np.array([0, 0, 1])
    for corner in (start, start + width):
        yield Face(corner, forward * side.width_m, up * side.height_m, side.image)
    panels = (end.image, paint, glass, paint, glass, end.image)
    for edge, texture in zip(pairwise(_CAR_PROFILE), panels, strict=True):
        low, high = (start + forward * x + up * z for x, z in sorted(edge, key=lambda p: p[1]))
        yield Face(low, width, high - low, texture)


def _build_car_park(plot: Plot) -> FaceIterator:
    tarmac = Canvas(plot.width_m, plot.depth_m)
    tarmac.fill_texture(generate_texture("rough", _ASPHALT_COLOUR))
    for bay, x in enumerate(np.arange(1, plot.width_m - 3, 2.6).tolist()):
        for row, y in enumerate((2.5, 13)):
            tarmac.draw_rectangle(x, y, 0.12, 5, "#e4e4de")
            if (bay + row) % 4 != 1:
                tarmac.draw_rectangle(x + 1.3, y + 0.3, 1.9, 4.4, "#2c2d30")
                front_position = plot.compute_point(x + 0.42 - plot.width_m / 2, y + 0.4)
                yield from _build_car(
                    front_position, (0, plot.inward_sign), _CAR_COLOURS[(bay * 5 + row) % 6]
                )
    yield replace(
        _build_tiled_face(plot.compute_corners(), 0.04, 0.04, tarmac.image), texture_repeats=(1, 1)
    )
    sign = Canvas(1.4, 3.8)
    sign.draw_rectangle(0.7, 0, 0.08, 2.4, "#85888a")
    sign.draw_sign(0.7, 2.4, 1.4, 1.4, "P", "#1850a8")
    yield _build_billboard(plot, -4, 1, sign)


@cache
def _draw_tree(height_m: float) -> Canvas:
    tree = Canvas(height_m * 0.8, height_m)
    tree.draw_rectangle(tree.width_m / 2, 0, 0.35, height_m * 0.6, "#4b3b2c")
    for x, y in ((0.5, 0.66), (0.3, 0.52), (0.7, 0.54), (0.27, 0.33), (0.73, 0.35), (0.5, 0.38)):
        tree.draw_foliage(x * tree.width_m, y * height_m, tree.width_m * 0.5, height_m * 0.32)
    return tree


def _build_park(plot: Plot) -> FaceIterator:
    yield _build_tiled_face(
        plot.compute_corners(), 0.04, 0.04, generate_texture("rough", "#628c3c")
    )
    for right_m, back_m, width_m, depth_m in ((2, 0.5, 2.4, 1), (0, 0.3, plot.width_m, 0.05)):
        path = _compute_rectangle_corners(
            plot.compute_point(right_m, back_m * plot.depth_m), width_m, depth_m * plot.depth_m
        )
        yield _build_tiled_face(path, 0.06, 0.06, generate_texture("rough", "#c2b296"))
    for index in range(16):
        position = plot.compute_point(index * 4 - 30, 9 + index * 13 % 33)
        yield from _build_crossed_billboards(position, _draw_tree(8.0 + index % 2 * 2))
    bench = Canvas(2, 0.95)
    for y in (0.42, 0.62, 0.8):
        bench.draw_rectangle(1, y, 2, 0.1, "#8a5a30")
    for x in (0.15, 1.85):
        bench.draw_rectangle(x, 0, 0.06, 0.9, "#202020")
    for right_m, back_m in ((-4, 4), (5, 6), (-9, 11)):
        yield _build_billboard(plot, right_m, back_m, bench)


def _build_hedge(plot: Plot) -> FaceIterator:
    """Yield a hedge that encloses and overtops the house, occluding it from every camera."""
    hedge = Canvas(plot.width_m + 8, plot.height_m + 0.8)
    hedge.paste_texture(
        hedge.width_m / 2, 0, hedge.width_m, plot.height_m, generate_texture("rough", "#22361a")
    )
    for x in np.arange(0.5, hedge.width_m, 1.7).tolist():
        for y in (-0.6, 1.8, hedge.height_m - 3.2):
            hedge.draw_foliage(x, y + hedge.rng.uniform(-0.3, 0), 2.4, 3.1)
    yield from _build_prism(plot.compute_corners(-4), 0, hedge.height_m, hedge.image)


def _build_streets() -> FaceIterator:
    road = Canvas(TEXTURE_SIZE_M, TEXTURE_SIZE_M)
    road.fill_texture(generate_texture("rough", _ASPHALT_COLOUR))
    road.draw_rectangle(2, TEXTURE_SIZE_M / 2 - 0.06, 3, 0.12, "#dededa")
    for y in (0, TEXTURE_SIZE_M - 0.18):
        road.draw_rectangle(TEXTURE_SIZE_M / 2, y, TEXTURE_SIZE_M, 0.18, "#bdbab2")
    for index, (start, end) in enumerate(STREETS.values()):
        left = np.subtract(end, start)[::-1] * (-1, 1) / math.dist(start, end)
        pavement_m = 6.5 if start[1] == GARDEN_ROAD_Y else 10
        layers = (
            (pavement_m, 0.01, generate_texture("stone", "#a5a29b")),
            (TEXTURE_SIZE_M / 2, 0.02, road.image),
        )
        for half_width_m, elevation_m, material in layers:
            kerbs = np.add([start, end, end, start], np.outer([-1, -1, 1, 1], left * half_width_m))
            elevation_m += index * 0.002
            yield _build_tiled_face(kerbs.tolist(), elevation_m, elevation_m, material)


def _build_terrain() -> FaceIterator:
    yield _build_tiled_face(
        _compute_rectangle_corners((0, 0), 4000, 4000), 0, 0, generate_texture("rough", "#5f7f3e")
    )
    for x in range(-170, 190, 17):
        for y in (62, -52, -150):
            if abs(x) > 12 and not (y == -52 and 0 < x < 90):
                yield from _build_crossed_billboards((x, y + x % 5), _draw_tree(8.0 + x % 2 * 2))
