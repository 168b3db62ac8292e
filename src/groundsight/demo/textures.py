"""Procedural material textures, and a canvas with coordinates in metres."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

PX_PER_M = 32
TEXTURE_SIZE_M = 8
_TEXTURE_SIZE_PX = TEXTURE_SIZE_M * PX_PER_M
# Width and height of one brick, stone or tile in pixels, and the brightness factor of the joints.
_MASONRY_PATTERNS = {"brick": (8, 4, 1.22), "stone": (32, 16, 0.72), "tiles": (8, 8, 0.6)}

type Colour = str | tuple[int, int, int]


def scale_brightness(colour: str, factor: float) -> tuple[int, int, int]:
    """Return the RGB values of `colour` multiplied by `factor`, clipped to 255."""
    red, green, blue = (
        min(int(channel * factor), 255) for channel in ImageColor.getrgb(colour)[:3]
    )
    return red, green, blue


@cache
def _generate_noise(size: int, smoothness: float) -> NDArray[np.float64]:
    """Return tileable noise with a standard deviation of 1.

    `smoothness` is the spectral exponent: 0 gives white noise and 2 cloud-like noise.
    """
    white_noise = np.random.default_rng(size).normal(size=(size, size))
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    frequency[0, 0] = 1
    noise = np.fft.irfft2(np.fft.rfft2(white_noise) / frequency**smoothness)
    return noise / float(noise.std())


def _convert_to_image(channels: NDArray[np.float64]) -> Image.Image:
    return Image.fromarray(channels.clip(0, 255).astype(np.uint8)).convert("RGBA")


@cache
def generate_texture(material: str, colour: str) -> Image.Image:
    """Return a tileable square texture with sides of `TEXTURE_SIZE_M`.

    `material` is brick, stone, tiles, sheet, glass, rough or plaster.
    """
    row, column = np.indices((_TEXTURE_SIZE_PX, _TEXTURE_SIZE_PX))
    fine_noise, coarse_noise = (
        _generate_noise(_TEXTURE_SIZE_PX, 0.3),
        _generate_noise(_TEXTURE_SIZE_PX, 1.4),
    )
    brightness = 1 + 0.015 * fine_noise + 0.025 * coarse_noise
    if material in _MASONRY_PATTERNS:
        width, height, joint = _MASONRY_PATTERNS[material]
        offset_column = (column + row // height % 2 * width // 2) % _TEXTURE_SIZE_PX
        brightness += 0.08 * fine_noise[row // height, offset_column // width]
        brightness *= np.where((row % height == 0) | (offset_column % width == 0), joint, 1)
    elif material == "sheet":
        brightness += 0.09 * np.sin(column * np.pi / 4)
    elif material == "glass":
        brightness = 1 + 0.28 * _generate_noise(_TEXTURE_SIZE_PX, 1.8)
    elif material == "rough":
        brightness += 0.06 * fine_noise + 0.03 * coarse_noise
    return _convert_to_image(brightness[..., None] * scale_brightness(colour, 1))


def generate_sky_texture() -> Image.Image:
    """Return a cloudy sky in stereographic projection, with the zenith at the centre."""
    size = 1024
    y, x = np.indices((size, size)) / (size / 2) - 1
    height = np.clip(2 / (1 + x**2 + y**2) - 1, 0, 1)[..., None]
    blue = np.array([205, 220, 235]) + height**0.6 * np.array([-125, -85, -25])
    cloud = np.clip(_generate_noise(size, 1.6)[..., None] * 0.6 - 0.15, 0, 0.9) * np.minimum(
        height * 3, 1
    )
    return _convert_to_image(blue + (246 - blue) * cloud)


class Canvas:
    """An initially transparent texture, with coordinates in metres from its bottom left.

    For shapes given by `x`, `y`, `width` and `height`, (x, y) is the midpoint of the bottom edge.
    """

    def __init__(self, width_m: float, height_m: float) -> None:
        self.width_m, self.height_m = width_m, height_m
        self.image = Image.new("RGBA", (round(width_m * PX_PER_M), round(height_m * PX_PER_M)))
        self._draw = ImageDraw.Draw(self.image)
        self.rng = np.random.default_rng(self.image.size)

    def _convert_to_pixel(self, x: float, y: float) -> tuple[int, int]:
        return round(x * PX_PER_M), round((self.height_m - y) * PX_PER_M)

    def _compute_pixel_box(
        self, x: float, y: float, width: float, height: float
    ) -> tuple[int, int, int, int]:
        return *self._convert_to_pixel(x - width / 2, y + height), *self._convert_to_pixel(
            x + width / 2, y
        )

    def fill_texture(self, material: Image.Image) -> None:
        """Tile the whole canvas with `material`."""
        for left in range(0, self.image.width, material.width):
            for top in range(0, self.image.height, material.height):
                self.image.paste(material, (left, top))

    def paste_texture(
        self, x: float, y: float, width: float, height: float, material: Image.Image
    ) -> None:
        """Fill a rectangle with a random region of `material`, so that windows differ."""
        left, top, right, bottom = self._compute_pixel_box(x, y, width, height)
        start = int(self.rng.integers(material.width // 2))
        source = (start, start // 2, start + material.width // 2, start // 2 + material.width // 2)
        self.image.paste(material.crop(source).resize((right - left, bottom - top), 0), (left, top))

    def draw_rectangle(
        self, x: float, y: float, width: float, height: float, colour: Colour
    ) -> None:
        """Draw a filled rectangle."""
        self._draw.rectangle(self._compute_pixel_box(x, y, width, height), colour)

    def draw_shadow(self, x: float, y: float, width: float, height: float) -> None:
        """Darken a rectangle with a gradient that is darkest at the top."""
        box = self._compute_pixel_box(x, y, width, height)
        fade = Image.linear_gradient("L").resize((box[2] - box[0], box[3] - box[1]))
        self.image.paste((12, 14, 22, 255), box, fade.point(lambda level: (255 - level) * 0.6))

    def draw_ellipse(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        """Draw a filled ellipse."""
        self._draw.ellipse(self._compute_pixel_box(x, y, width, height), colour)

    def draw_polygon(self, points: list[tuple[float, float]], colour: Colour) -> None:
        """Draw a filled polygon."""
        self._draw.polygon([self._convert_to_pixel(*point) for point in points], colour)

    def clip_to_polygon(self, points: list[tuple[float, float]]) -> None:
        """Make the canvas opaque inside the polygon and transparent outside it."""
        mask = Image.new("L", self.image.size)
        ImageDraw.Draw(mask).polygon([self._convert_to_pixel(*point) for point in points], 255)
        self.image.putalpha(mask)

    def draw_sign(
        self, x: float, y: float, width: float, height: float, text: str, colour: Colour
    ) -> None:
        """Draw a rectangle of `colour` with `text` centred and scaled to fit."""
        self.draw_rectangle(x, y, width, height, colour)
        size = min(height * 0.75, width * 1.35 / len(text)) * PX_PER_M
        font, centre = ImageFont.load_default(size), self._convert_to_pixel(x, y + height / 2)
        self._draw.text(centre, text, "#fbf8ee", font, "mm", stroke_width=size / 40)

    def draw_foliage(self, x: float, y: float, width: float, height: float) -> None:
        """Draw an elliptical cluster of leaves, lit from above."""
        leaf_count = int(width * height * 110)
        offsets = self.rng.uniform(0, 1, leaf_count) ** 0.5 * np.exp(
            1j * self.rng.uniform(0, 2 * np.pi, leaf_count)
        )
        brightnesses = 1 + 0.4 * offsets.imag + self.rng.normal(0, 0.22, leaf_count)
        for offset, brightness in zip(
            offsets.tolist(), brightnesses.clip(0.25).tolist(), strict=True
        ):
            centre = x + offset.real * width / 2, y + (offset.imag + 1) * height / 2
            self.draw_ellipse(
                *centre,
                0.14,
                0.1,
                (int(62 * brightness), int(92 * brightness), int(38 * brightness)),
            )
