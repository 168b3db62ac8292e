"""Built-in colours under simulated colour blindness (Machado, Oliveira and Fernandes, 2009)."""

from itertools import combinations

import numpy as np
import pytest
from PIL import ImageColor

from groundsight.outputs.symbology import UNSEEN_FILL
from groundsight.taxonomy import BUILT_IN_CLASS_SETS, load_classes

VISION_MATRICES = {
    "typical": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
RGB_TO_XYZ = np.array([[0.412, 0.358, 0.180], [0.213, 0.715, 0.072], [0.019, 0.119, 0.950]])
MIN_DELTA_E = 10  # CIE76; the just-noticeable difference is about 2


def convert_to_lab(colour, vision):
    rgb = np.array(ImageColor.getrgb(colour)) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = RGB_TO_XYZ @ np.clip(np.dot(vision, linear), 0, 1) / RGB_TO_XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISION_MATRICES)
@pytest.mark.parametrize("classes", BUILT_IN_CLASS_SETS)
def test_class_colours_differ_from_each_other_and_from_unseen(classes, vision):
    colours = {use_class.name: use_class.colour for use_class in load_classes(classes).classes}
    lab_colours = {
        name: convert_to_lab(colour, VISION_MATRICES[vision]) for name, colour in colours.items()
    }
    lab_colours["unseen"] = convert_to_lab(UNSEEN_FILL, VISION_MATRICES[vision])
    distances = {
        (a, b): np.linalg.norm(lab_colours[a] - lab_colours[b])
        for a, b in combinations(lab_colours, 2)
    }
    assert {
        pair: round(delta_e, 1) for pair, delta_e in distances.items() if delta_e < MIN_DELTA_E
    } == {}
