"""Projection of directions to image coordinates: perspective, equirectangular and fisheye.

Fisheye lenses are modelled as equidistant.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundsight._typing import FloatArray


def convert_azimuth_to_column(
    azimuth_deg: FloatArray, hfov_deg: FloatArray, is_perspective: NDArray[np.bool_]
) -> FloatArray:
    """Return the column of an azimuth on the horizon, as a fraction of the image width.

    `azimuth_deg` is clockwise from the optical axis. Where `is_perspective` is false, the column is
    linear in the azimuth.
    """
    linear = azimuth_deg / hfov_deg
    tangent = np.tan(np.radians(azimuth_deg)) / (2 * np.tan(np.radians(hfov_deg) / 2))
    return 0.5 + np.where(is_perspective, tangent, linear)


def convert_column_to_azimuth(
    column: FloatArray, hfov_deg: FloatArray, is_perspective: NDArray[np.bool_]
) -> FloatArray:
    """Return the azimuth in degrees of `column`: the inverse of `convert_azimuth_to_column`."""
    tangent = np.degrees(np.arctan((2 * column - 1) * np.tan(np.radians(hfov_deg) / 2)))
    return np.where(is_perspective, tangent, (column - 0.5) * hfov_deg)


class CameraModel(NamedTuple):
    """The projection of one picture, after its EXIF orientation has been applied."""

    projection: str
    hfov_deg: float
    aspect_ratio: float  # width / height
    vfov_deg: float | None = None  # only for a panorama with non-square pixels
    pitch_deg: float = 0.0

    @property
    def is_full_panorama(self) -> bool:
        """Whether the picture is equirectangular and covers 360° horizontally."""
        return self.projection == "equirectangular" and self.hfov_deg >= 360

    def project_rays(
        self, right: FloatArray, up: FloatArray, forward: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the image coordinates (x, y) of rays, as fractions of the size from the top left.

        `right`, `up` and `forward` are the ray components in a level frame along the heading.
        """
        hfov, pitch = np.radians([self.hfov_deg, self.pitch_deg])
        if self.projection == "equirectangular":
            vfov = (
                np.radians(self.vfov_deg) if self.vfov_deg else min(hfov / self.aspect_ratio, np.pi)
            )
            elevation = np.arctan2(up, np.hypot(right, forward))
            return 0.5 + np.arctan2(right, forward) / hfov, 0.5 - (elevation - pitch) / vfov
        up, forward = (
            up * np.cos(pitch) - forward * np.sin(pitch),
            up * np.sin(pitch) + forward * np.cos(pitch),
        )
        if self.projection == "fisheye":
            off_axis = np.maximum(np.hypot(right, up), 1e-9)
            scale = np.arctan2(off_axis, forward) / off_axis / hfov
        else:
            scale = 1 / (np.maximum(forward, 1e-9) * 2 * np.tan(hfov / 2))
        return 0.5 + right * scale, 0.5 - up * scale * self.aspect_ratio
