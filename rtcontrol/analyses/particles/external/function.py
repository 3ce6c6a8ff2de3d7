"""A lab's Python function as the detector. It takes a frame, and returns points, a table or a label image."""

import functools
import inspect
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.analyses.particles.external.objects import Objects, from_label_image
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.discovery import load
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.validation import Strict, parameters_of

MAX_CLASS_NAME = 32
_OPTIONAL = {"radius": "radii", "angle": "angles", "confidence": "confidence", "error": "errors"}
_PLAIN = int | float | str | None
_FORMS = "points of shape (n, 2) as x, y; a table with the columns x and y; or a label image of the frame's shape"


def is_function(model: str) -> bool:
    return model.rpartition(":")[0].endswith(".py")


class FunctionModel:
    """`arguments` are the function's keyword arguments, and `Arguments` is the model that checks them."""

    provider, max_classes, threshold = "CPU", 16, 1e-6
    remembers = StoredState(1, classes="classes")

    def __init__(self, model: str | Callable[..., Any]) -> None:
        self._function = load(model)
        self.name = Path(model).name if isinstance(model, str) else getattr(model, "__name__", "The function")
        self.classes: list[str] = []  # in the order of their first appearance
        self.arguments: Mapping[str, Any] = {}
        try:
            self.Arguments: type[Strict] = parameters_of(_with_plain_parameters(self._function))
        except Exception as error:
            raise InputError(f"{self.name} must take a frame, and then plain named parameters: {error}") from None
        if required := [name for name, field in self.Arguments.model_fields.items() if field.is_required()]:
            raise InputError(f"{self.name} must give its parameter {required[0]} a default value.")

    def warm_up(self, frame: Array) -> None:
        """The function sees only real frames, since it may keep state, such as a background."""

    def __call__(self, frame: Array, threshold: float) -> Objects:
        try:
            result = self._function(frame.copy(), **self.arguments)
        except Exception as error:
            raise InputError(f"{self._place_of(error)} raised {type(error).__name__}: {error}") from error
        try:
            objects = self._read(result, frame.shape)
            _check_order(objects.centres, frame.shape)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self.name} returned {error}") from None
        return objects if np.ndim(objects.labels) else objects._replace(labels=self._label("particle"))

    def _place_of(self, error: Exception) -> str:
        """The innermost line in the function's own folder."""
        stack = traceback.extract_tb(error.__traceback__)[1:]
        own = [each for each in stack if Path(each.filename).parent == Path(stack[0].filename).parent]
        return f"{own[-1].filename}, line {own[-1].lineno}, in {own[-1].name}," if own else self.name

    def _read(self, result: Any, shape: tuple[int, ...]) -> Objects:
        if isinstance(result, list | tuple) and result and isinstance(result[0], Mapping):
            result = {key: [each.get(key) for each in result] for key in result[0]}
        if names := list(result.keys()) if hasattr(result, "keys") else getattr(result, "dtype", np.dtype(int)).names:
            return self._read_table(result, list(names))
        try:
            array = np.asarray([] if result is None else result)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "buif":
            raise ValueError(f"{result!r:.60}, and must return {_FORMS}.")
        if array.shape == shape and array.dtype.kind == "f":
            raise ValueError("an image of floats. A label image has integers or booleans, as from `image > level`.")
        if array.shape == shape:
            return from_label_image(array)
        if array.size and not (array.shape[-1:] == (2,) and array.squeeze().ndim <= 2):
            raise ValueError(f"an array of shape {array.shape}, and must return {_FORMS}.")
        return Objects(array.reshape(-1, 2).astype(float))

    def _read_table(self, table: Any, names: list[Any]) -> Objects:
        position = ("centroid-1", "centroid-0") if "centroid-0" in names else ("x", "y")  # as scikit-image names them
        if not set(position) <= set(names):
            raise ValueError(f"a table with the columns {', '.join(map(str, names)):.100}, and must give x and y.")
        centres = np.column_stack([xs := _numbers(table, position[0]), _numbers(table, position[1], len(xs))])
        columns = {field: _numbers(table, name, len(centres)) for name, field in _OPTIONAL.items() if name in names}
        if not ((confidence := columns.get("confidence", np.ones(1))) >= 0).all() or (confidence > 1).any():
            raise ValueError("a confidence outside 0 to 1.")
        if "class" in names:
            classes, indices = np.unique(np.asarray(table["class"]).astype(str), return_inverse=True)
            labels = np.array([self._label(str(each)) for each in classes], int)[indices]
            columns["labels"] = np.broadcast_to(labels, len(centres))
        return Objects(centres, **columns)

    def _label(self, name: str) -> int:
        if name not in self.classes:
            if len(self.classes) == self.max_classes or not 0 < len(name) <= MAX_CLASS_NAME:
                limits = f"{self.max_classes} classes, with names of up to {MAX_CLASS_NAME} characters"
                raise ValueError(f"the class {name!r:.60}. There may be {limits}.")
            self.classes.append(name)
        return self.classes.index(name)


def _with_plain_parameters(function: Callable[..., Any]) -> Callable[..., Any]:
    """A parameter whose default is an array or another object keeps that default, and is no setting."""
    signature, view = inspect.signature(function), functools.wraps(function)(lambda: None)
    frame, *others = signature.parameters.values()
    plain = [each for each in others if each.default is each.empty or isinstance(each.default, _PLAIN)]
    vars(view)["__signature__"] = signature.replace(parameters=[frame, *plain])
    return view


def _numbers(table: Any, name: str, count: int | None = None) -> Array:
    try:
        values = np.asarray(table[name], float)
        return (
            values.reshape(-1 if count is None else count)
            if values.ndim
            else np.full(1 if count is None else count, values)
        )
    except (ValueError, TypeError):
        raise ValueError(f"a column {name} that does not hold one number for each row.") from None


def _check_order(centres: Array, shape: tuple[int, ...]) -> None:
    """Points as (row, column) are a common mistake. It shows in a frame that is not square."""
    size = np.array(shape[::-1])
    if (outside := (centres > 1.1 * size).any(axis=1)).any() and (centres <= size[::-1]).all():
        x, y = centres[outside][0]
        raise ValueError(
            f"the point ({x:.0f}, {y:.0f}), outside the frame of {size[0]}×{size[1]} px. "
            "Give x (the column) first, and then y (the row)."
        )
