"""The name for an array of any type. Shapes and units stand where it is used."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
