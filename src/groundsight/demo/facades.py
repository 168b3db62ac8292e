"""Wall textures for each building style. Coordinates and sizes are in metres."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from groundsight.demo.layout import BRICK_COLOUR, BUFF_BRICK_COLOUR, STOREY_HEIGHT_M, Plot
from groundsight.demo.textures import Canvas, generate_texture, scale_brightness

_WHITE, _STEEL, _DARK = "#f2f0ea", "#9fa3a6", "#22252a"
_ACCENT_COLOURS = ("#b8402e", "#d9ad42", "#3c6a9e", "#e4ddcc", "#4c7d48", "#6b4630", "#c9783a")


def create_wall_canvas(plot: Plot, width_m: float, height_m: float) -> Canvas:
    """Return a canvas filled with the wall material of `plot`."""
    material = {"church": "stone", "factory": "sheet"}.get(plot.style, "plaster")
    wall = Canvas(width_m, height_m)
    wall.fill_texture(
        generate_texture(
            "brick" if plot.wall_colour in (BRICK_COLOUR, BUFF_BRICK_COLOUR) else material,
            plot.wall_colour,
        )
    )
    return wall


def draw_facade(plot: Plot, width_m: float, *, front: bool) -> Image.Image:
    """Return the texture of a wall up to the eaves. A `front` wall also has the door and sign."""
    wall = create_wall_canvas(plot, width_m, plot.eaves_height_m)
    centre_x = width_m / 2
    wall.paste_texture(centre_x, 0, width_m, 0.4, generate_texture("rough", "#77736c"))
    draw_windows, draw_front = _STYLES[plot.style]
    draw_windows(wall, plot)
    if front:
        draw_front(wall, plot)
    wall.draw_shadow(centre_x, plot.eaves_height_m - 0.7, width_m, 0.5)
    wall.draw_rectangle(centre_x, plot.eaves_height_m - 0.2, width_m, 0.2, "#d5d2ca")
    wall.draw_rectangle(0.25, 0, 0.08, plot.eaves_height_m, "#55585a")
    return wall.image if front else _darken_image(wall.image)


def draw_tower_wall(plot: Plot, width_m: float, height_m: float) -> Image.Image:
    """Return the texture of one side of a church tower."""
    wall, centre_x = create_wall_canvas(plot, width_m, height_m), width_m / 2
    _draw_arch(wall, centre_x, 0, 2.2, 3.8, plot.trim_colour)
    wall.draw_rectangle(centre_x, 0, 0.05, 3.7, _DARK)
    _draw_stained_glass(wall, centre_x, 5, 1.6, 3.4)
    for side in (-0.7, 0.7):
        _draw_arch(wall, centre_x + side, height_m - 3, 0.7, 2.2, _DARK)
    wall.draw_rectangle(
        centre_x, height_m - 3.7, width_m, 0.2, scale_brightness(plot.wall_colour, 1.15)
    )
    return wall.image


def _darken_image(image: Image.Image) -> Image.Image:
    return Image.blend(image, Image.new("RGBA", image.size, "#141a28"), 0.2)


def _compute_bay_centres(wall: Canvas, spacing_m: float) -> list[float]:
    bay_count = max(int(wall.width_m / spacing_m), 1)
    return [(bay + 0.5) * wall.width_m / bay_count for bay in range(bay_count)]


def _compute_window_grid(wall: Canvas, plot: Plot, spacing_m: float) -> list[tuple[float, float]]:
    return [
        (x, floor * STOREY_HEIGHT_M)
        for floor in range(plot.storeys)
        for x in _compute_bay_centres(wall, spacing_m)
    ]


def _draw_window(
    wall: Canvas, x: float, y: float, width: float, height: float, *, curtains: bool = False
) -> None:
    wall.draw_rectangle(x, y - 0.06, width + 0.14, height + 0.12, _WHITE)
    wall.paste_texture(x, y, width, height, generate_texture("glass", "#4a5a68"))
    if curtains:
        curtain_width = wall.rng.uniform(0.12, 0.3) * width
        for side in (-1, 1):
            wall.paste_texture(
                x + side * (width - curtain_width) / 2,
                y,
                curtain_width,
                height,
                generate_texture("sheet", "#b9b4a8"),
            )
    wall.draw_shadow(x, y + height - 0.35, width, 0.35)
    pane_count = max(round(width / 0.8), 2)
    for pane in range(1, pane_count):
        wall.draw_rectangle(x - width / 2 + pane * width / pane_count, y, 0.03, height, _WHITE)
    wall.draw_rectangle(x, y + height * 0.68, width, 0.02, _WHITE)
    wall.draw_shadow(x, y - 0.35, width + 0.3, 0.22)
    wall.draw_rectangle(x, y - 0.13, width + 0.3, 0.07, "#cfcbc2")


def _draw_glass_door(wall: Canvas, x: float, width: float) -> None:
    wall.draw_rectangle(x, 0, width + 0.2, 2.45, _STEEL)
    for side in (-1, 1):
        wall.paste_texture(
            x + side * width / 4, 0.12, width / 2 - 0.08, 2.2, generate_texture("glass", "#323c44")
        )
        wall.draw_rectangle(x + side * 0.14, 0.9, 0.03, 0.5, _WHITE)


def _draw_arch(wall: Canvas, x: float, y: float, width: float, height: float, colour: str) -> None:
    for border, fill in ((0.25, "#cfc7b4"), (0.0, colour)):
        half_width, springline_y, top = (
            width / 2 + border,
            y + height - width * 0.8,
            y + height + border,
        )
        left = [
            (-half_width, y),
            (-half_width, springline_y),
            (-half_width * 0.7, (springline_y + top) / 2 + 0.08 * width),
        ]
        outline = [*left, (0, top), *((-dx, point_y) for dx, point_y in reversed(left))]
        wall.draw_polygon([(x + dx, point_y) for dx, point_y in outline], fill)


def _draw_stained_glass(wall: Canvas, x: float, y: float, width: float, height: float) -> None:
    _draw_arch(wall, x, y, width, height, "#262c3c")
    for point_y in np.arange(y + 0.1, y + height - width * 0.7, 0.25).tolist():
        for dx in np.linspace(-0.36, 0.36, 5).tolist():
            wall.draw_rectangle(
                x + dx * width,
                point_y,
                0.12,
                0.16,
                scale_brightness(wall.rng.choice(_ACCENT_COLOURS), 0.55),
            )
    wall.draw_rectangle(x, y, 0.06, height, "#cfc7b4")


def _draw_residential_windows(wall: Canvas, plot: Plot) -> None:
    for x, y in _compute_window_grid(wall, plot, 3.1):
        _draw_window(wall, x, y + 1.05, 1.2, 1.4, curtains=True)
        if plot.style == "house" and plot.number % 2:
            for side in (-0.98, 0.98):
                wall.paste_texture(
                    x + side, y + 1, 0.55, 1.5, generate_texture("sheet", plot.trim_colour)
                )


def _draw_balconies(wall: Canvas, plot: Plot) -> None:
    _draw_residential_windows(wall, plot)
    for x in _compute_bay_centres(wall, 3.1)[1::2]:
        for y in (floor * STOREY_HEIGHT_M for floor in range(1, plot.storeys)):
            _draw_window(wall, x, y + 0.3, 1.7, 2.15, curtains=True)
            wall.draw_shadow(x, y - 0.7, 2.9, 0.7)
            wall.draw_rectangle(x, y, 2.9, 0.18, _WHITE)
            for bar in np.linspace(-1.4, 1.4, 19).tolist():
                wall.draw_rectangle(x + bar, y + 0.18, 0.01, 1, _DARK)
            wall.draw_rectangle(x, y + 1.15, 2.9, 0.04, _DARK)
            wall.draw_foliage(x + wall.rng.uniform(-1, 1), y + 0.95, 0.8, 0.4)


def _draw_wide_windows(wall: Canvas, plot: Plot) -> None:
    for x, y in _compute_window_grid(wall, plot, 3.3):
        _draw_window(wall, x, y + 1, 2.5, 1.6)


def _draw_curtain_wall(wall: Canvas, plot: Plot) -> None:
    for x, y in _compute_window_grid(wall, plot, 1.5):
        wall.paste_texture(x, y + 0.6, 1.42, 2.4, generate_texture("glass", "#5481a3"))


def _draw_lancet_windows(wall: Canvas, plot: Plot) -> None:
    for x in _compute_bay_centres(wall, 4.2):
        _draw_stained_glass(wall, x, 1.9, 1.4, 3.9)


def _draw_skylights(wall: Canvas, plot: Plot) -> None:
    for x in _compute_bay_centres(wall, 4):
        _draw_window(wall, x, plot.eaves_height_m - 2.2, 3.2, 0.8)


def _draw_house_front(wall: Canvas, plot: Plot) -> None:
    x = _compute_bay_centres(wall, 3.1)[1]
    wall.draw_rectangle(x, 0, 2.55 if plot.number % 2 else 1.55, 2.6, _WHITE)
    wall.draw_rectangle(x, 0.15, 1.05, 2.2, plot.trim_colour)
    wall.paste_texture(x, 1.4, 0.6, 0.7, generate_texture("glass", "#6b7a84"))
    wall.draw_rectangle(x, 0.4, 0.6, 0.7, scale_brightness(plot.trim_colour, 0.7))
    wall.draw_shadow(x, 2.1, 1.55, 0.5)
    wall.draw_polygon([(x - 1.4, 2.6), (x + 1.4, 2.6), (x, 3.25)], "#57463e")
    for bush in (1.2, wall.width_m - 1.3, wall.width_m - 2.9):
        wall.draw_foliage(bush, 0, 1.8, wall.rng.uniform(0.8, 1.2))


def _draw_apartment_front(wall: Canvas, plot: Plot) -> None:
    bays = _compute_bay_centres(wall, 3.1)
    _draw_glass_door(wall, bays[len(bays) // 2], 1.7)


def _draw_shop_window(wall: Canvas, plot: Plot) -> None:
    centre_x = wall.width_m / 2
    wall.draw_rectangle(centre_x, 0, wall.width_m - 0.5, 3, scale_brightness(plot.trim_colour, 0.7))
    for x in _compute_bay_centres(wall, 2.6):
        wall.paste_texture(x, 0.5, 2.2, 2.2, generate_texture("glass", "#5b5346"))
    wall.draw_sign(centre_x, 2.85, wall.width_m - 0.5, 1.1, plot.sign_text, plot.trim_colour)


def _draw_shop_front(wall: Canvas, plot: Plot) -> None:
    _draw_shop_window(wall, plot)
    for x in _compute_bay_centres(wall, 2.6):
        for shelf in (0.65, 1.2, 1.75):
            wall.draw_rectangle(x, shelf - 0.05, 2.1, 0.03, "#cfc8b8")
            for dx in np.linspace(-0.9, 0.9, 9).tolist():
                colour = scale_brightness(
                    wall.rng.choice(_ACCENT_COLOURS), wall.rng.uniform(0.6, 1)
                )
                wall.draw_rectangle(x + dx, shelf, 0.14, wall.rng.uniform(0.18, 0.4), colour)
    _draw_glass_door(wall, wall.width_m / 2, 1.7)
    wall.draw_shadow(wall.width_m / 2, 2.25, wall.width_m - 0.5, 0.6)


def _draw_cafe_front(wall: Canvas, plot: Plot) -> None:
    _draw_shop_window(wall, plot)
    _draw_glass_door(wall, wall.width_m / 2, 1.3)
    wall.draw_shadow(wall.width_m / 2, 1.6, wall.width_m - 0.5, 0.7)
    for stripe, x in enumerate(_compute_bay_centres(wall, 0.35)[1:-1]):
        colour = _WHITE if stripe % 2 else plot.trim_colour
        wall.draw_rectangle(x, 2.3, 0.36, 0.55, colour)
        wall.draw_ellipse(x, 2.15, 0.33, 0.3, scale_brightness(colour, 0.85))
    for x in _compute_bay_centres(wall, 2.6):
        wall.draw_ellipse(x, 1.7, 0.25, 0.2, "#ffdf94")
        wall.draw_rectangle(x, 0, 0.06, 0.75, _STEEL)
        wall.draw_rectangle(x, 0.6, 0.9, 0.2, _WHITE)
        for side in (-1, 1):
            wall.draw_rectangle(x + side * 0.72, 0.42, 0.42, 0.05, "#b98a4e")
            wall.draw_rectangle(x + side * 0.92, 0, 0.04, 0.95, "#b98a4e")
            wall.draw_rectangle(x + side * 0.54, 0, 0.03, 0.42, "#b98a4e")


def _draw_entrance(wall: Canvas, plot: Plot) -> None:
    centre_x = wall.width_m / 2
    wall.draw_rectangle(centre_x, 0, 7, 2.9, scale_brightness(plot.wall_colour, 0.85))
    for dx in (-2.2, 0, 2.2):
        _draw_glass_door(wall, centre_x + dx, 2)
    wall.draw_shadow(centre_x, 2, 7, 0.8)
    wall.draw_sign(
        centre_x, 2.75, min(wall.width_m * 0.7, 19), 1.7, plot.sign_text, plot.trim_colour
    )


def _draw_hospital_front(wall: Canvas, plot: Plot) -> None:
    _draw_entrance(wall, plot)
    centre_x, y = wall.width_m / 2, plot.eaves_height_m - 5
    wall.draw_rectangle(centre_x, y, 6.2, 4.3, _WHITE)
    wall.draw_rectangle(centre_x, y + 0.45, 1.1, 3.4, "#cc1f24")
    wall.draw_rectangle(centre_x, y + 1.6, 3.4, 1.1, "#cc1f24")
    wall.draw_sign(4, 2.75, 6.4, 1.1, "EMERGENCY", "#cc1f24")


def _draw_factory_front(wall: Canvas, plot: Plot) -> None:
    for x in _compute_bay_centres(wall, 8):
        wall.draw_rectangle(x, 0, 4.9, 4.5, "#d6b021")
        for slat in range(14):
            wall.draw_rectangle(
                x, slat * 0.3, 4.4, 0.3, scale_brightness(plot.trim_colour, 1 + slat % 2 * 0.25)
            )
        wall.draw_shadow(x, 3.4, 4.4, 0.8)
    if plot.sign_text:
        wall.draw_sign(wall.width_m / 2, 5.3, wall.width_m / 2, 2, plot.sign_text, plot.trim_colour)


def _draw_church_front(wall: Canvas, plot: Plot) -> None:
    for x in (0.35, wall.width_m - 0.35):
        wall.paste_texture(x, 0, 0.7, plot.eaves_height_m, generate_texture("stone", "#c2baa6"))


type _DrawFunction = Callable[[Canvas, Plot], None]
_STYLES: dict[str, tuple[_DrawFunction, _DrawFunction]] = {
    "house": (_draw_residential_windows, _draw_house_front),
    "flats": (_draw_balconies, _draw_apartment_front),
    "courtyard": (_draw_balconies, _draw_apartment_front),
    "shop": (_draw_residential_windows, _draw_shop_front),
    "cafe": (_draw_residential_windows, _draw_cafe_front),
    "hotel": (_draw_residential_windows, _draw_entrance),
    "school": (_draw_wide_windows, _draw_entrance),
    "hospital": (_draw_wide_windows, _draw_hospital_front),
    "office": (_draw_curtain_wall, _draw_entrance),
    "factory": (_draw_skylights, _draw_factory_front),
    "church": (_draw_lancet_windows, _draw_church_front),
}
