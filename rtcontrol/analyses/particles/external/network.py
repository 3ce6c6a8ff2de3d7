"""Another tool's ONNX file as the detector."""

import itertools
import math
from pathlib import Path

import cv2
import numpy as np

from rtcontrol.analyses.particles.external import boxes, maps
from rtcontrol.analyses.particles.external.description import MAP_OUTPUTS, Description, describe, keys_file
from rtcontrol.analyses.particles.external.objects import Objects
from rtcontrol.analyses.particles.external.preprocess import Scaling, scaling_for
from rtcontrol.analyses.particles.normalise import finite
from rtcontrol.inference.network import Network
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_LETTERBOX_GREY = 114 / 255
_TILE_MARGIN = 0.125  # of a tile's side: the border of its output is not used, where a neighbour has that part


def external_network(network: Network, given: Path) -> "BoxNetwork | MapNetwork":
    keys = describe(network, given)
    return (MapNetwork if keys.output in MAP_OUTPUTS else BoxNetwork)(network, keys)


class _ExternalNetwork:
    classes: tuple[str, ...]

    def __init__(self, network: Network, keys: Description, default_threshold: float) -> None:
        self._network, self._keys, self._steps = network, keys, keys.steps
        self.name, self.threshold = network.path.stem, keys.threshold or default_threshold
        shape = network.input_shape
        is_last = len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
        self._axes = keys.axes or {2: "yx", 3: "byx", 4: "byxc" if is_last else "bcyx"}.get(len(shape), "")
        sizes = dict(zip(self._axes, shape, strict=False))
        if (
            len(sizes) != len(shape)
            or not {"x", "y"} <= sizes.keys()
            or (sizes.get("b") or 1) * (sizes.get("z") or 1) > 1
        ):
            raise self._mismatch("Its input must be one image, and `axes` gives the order of its axes")
        self._channels, self._fixed = sizes.get("c") or 1, (sizes["y"], sizes["x"])

    @property
    def provider(self) -> str:
        return self._network.provider

    @property
    def max_classes(self) -> int:
        return len(self.classes)

    def __call__(self, frame: Array, threshold: float) -> Objects:
        image, sign = finite(frame), -1 if self._keys.invert else 1
        return self._find(image, scaling_for(image, frame.dtype, self._steps, self._channels, sign), threshold)

    def warm_up(self, frame: Array) -> None:
        self(frame, self.threshold)

    def _find(self, image: Array, scaling: Scaling, threshold: float) -> Objects:
        raise NotImplementedError

    def _run(self, tensor: Array) -> list[Array]:
        """`tensor` is (channels, rows, columns)."""
        arranged = _rearranged(tensor, "cyx", self._axes)
        return self._network.run_all(np.ascontiguousarray(arranged, self._network.input_dtype))

    def _mismatch(self, cause: str) -> InputError:
        network = self._network
        return InputError(f"{network.path.name}: {cause}. {network.signature} Set that in {keys_file(network.path)}.")


class BoxNetwork(_ExternalNetwork):
    """The frame is resized to fit the input, and centred on a grey background, as these networks are trained."""

    def __init__(self, network: Network, keys: Description) -> None:
        super().__init__(network, keys, 0.25)
        default = keys.size_px or (416 if keys.output == "yolov2" else 640,) * 2
        self._size = [fixed or side for fixed, side in zip(self._fixed, default, strict=True)]
        count = boxes.class_count(keys, [each.shape for each in self._run(np.zeros((self._channels, *self._size)))])
        self.classes = tuple(keys.classes or (["particle"] if count == 1 else map(str, range(count))))
        if not count or count != len(self.classes):
            named = f" with {len(keys.classes)} `classes`" if keys.classes else ""
            raise self._mismatch(f"The outputs do not fit the `output` {keys.output}{named}")

    def _find(self, image: Array, scaling: Scaling, threshold: float) -> Objects:
        scale = min(self._size[0] / image.shape[0], self._size[1] / image.shape[1])
        height, width = (max(1, round(side * scale)) for side in image.shape)
        top, left = (self._size[0] - height) // 2, (self._size[1] - width) // 2
        tensor = np.empty((self._channels, *self._size), np.float32)
        if [height, width] != self._size:
            tensor[:] = _LETTERBOX_GREY * (255 if self._keys.output == "yolov2" else 1)
        resized = image if scale == 1 else cv2.resize(image, (width, height))
        scaling.write(resized, tensor[:, top : top + height, left : left + width])
        outputs = [each.astype(np.float32, copy=False) for each in self._run(tensor)]
        found = boxes.decode(outputs, self._keys, len(self.classes), self._size, threshold)
        return found.mapped(np.divide(image.shape[::-1], (width, height)), -np.array([left, top]))


class MapNetwork(_ExternalNetwork):
    """The frame keeps its scale. It is mirrored up to a valid size, and tiled if the input has a fixed size."""

    def __init__(self, network: Network, keys: Description) -> None:
        super().__init__(network, keys, 0.5)
        size = self._tile_size((64, 64))
        count, height, width = self._maps(np.zeros((self._channels, *size))).shape
        self._stride, self._names = size[1] // width, maps.channel_names(keys, count)
        self.classes = tuple(name for name in self._names if name not in maps.IGNORED)
        if [self._stride * height, self._stride * width] != size:
            raise self._mismatch("The input's sides must be a multiple of the output's, in the order of `output_axes`")
        if len(self._names) != count or not self.classes:
            raise self._mismatch(f'`classes` must name each of {count} channels, with "" for one without objects')

    def _tile_size(self, shape: tuple[int, ...]) -> list[int]:
        minimum, step = self._keys.minimum_px, self._keys.multiple
        valid = (minimum + step * math.ceil(max(side - minimum, 0) / step) for side in shape)
        return [fixed or side for fixed, side in zip(self._fixed, valid, strict=True)]

    def _maps(self, tensor: Array) -> Array:
        output = self._run(tensor)[0]
        axes = self._keys.output_axes or (self._axes if output.ndim == len(self._axes) else "bcyx"[-output.ndim :])
        if len(axes) != output.ndim or not {"x", "y"} <= set(axes):
            raise self._mismatch("Its first output must be an image, and `output_axes` gives the order of its axes")
        return _rearranged(output, axes, "cyx")

    def _find(self, image: Array, scaling: Scaling, threshold: float) -> Objects:
        size, stride = self._tile_size(image.shape), self._stride
        below, right = (max(tile - side, -side % stride) for tile, side in zip(size, image.shape, strict=True))
        padded = cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REFLECT) if below or right else image
        tensor = np.empty((self._channels, *padded.shape), np.float32)
        scaling.write(padded, tensor)
        whole = self._maps(tensor) if list(padded.shape) == size else self._tiled(tensor, size)
        height, width = (math.ceil(side / stride) for side in image.shape)
        return maps.decode(whole[:, :height, :width], self._keys, self._names, threshold).mapped(stride)

    def _tiled(self, tensor: Array, size: list[int]) -> Array:
        if self._keys.output == "labels":
            raise InputError(
                f"{self.name} takes {size[1]}×{size[0]} px, and its labels cannot be joined across tiles. "
                "Crop the frames, or export it for a larger input."
            )
        stride = self._stride
        sides, tile = np.array(tensor.shape[1:]) // stride, np.array(size) // stride
        margins, whole = (_TILE_MARGIN * tile).astype(int), np.empty((len(self._names), *sides), np.float32)
        starts = ([*range(0, s - t, t - 2 * m), s - t] for s, t, m in zip(sides, tile, margins, strict=True))
        for corner in map(np.array, itertools.product(*starts)):
            (top, left), (y, x), (bottom, right) = corner, margins * (corner > 0), corner + tile
            part = self._maps(tensor[:, top * stride : bottom * stride, left * stride : right * stride])
            whole[:, top + y : bottom, left + x : right] = part[:, y:, x:]
        return whole


def _rearranged(array: Array, axes: str, wanted: str) -> Array:
    """Reorder the axes. Those that are not `wanted` are dropped, and missing ones get a length of 1."""
    array = array[tuple(slice(None) if axis in wanted else 0 for axis in axes)]
    kept = [axis for axis in axes if axis in wanted]
    array = array.transpose([kept.index(axis) for axis in wanted if axis in kept])
    return array[tuple(slice(None) if axis in kept else None for axis in wanted)]
