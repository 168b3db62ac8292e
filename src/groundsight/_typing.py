"""Type aliases that several packages share. They are evaluated lazily, so NumPy is not loaded."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type AnyPath = str | PathLike[str]
type BoolArray = NDArray[np.bool_]
type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
