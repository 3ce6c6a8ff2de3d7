"""A type alias for any NumPy array. Shapes and units are stated at each use."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
