"""Read the outputs of YOLO networks. Positions are in the pixels of the network's input."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax

from rtcontrol.analyses.particles.decode import non_max_suppression
from rtcontrol.analyses.particles.external.description import Description
from rtcontrol.analyses.particles.external.objects import Objects, add_pixel, from_moments
from rtcontrol.analyses.particles.normalise import interpolate
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_MAX_OVERLAP = {"yolov2": 0.45, "yolov5": 0.45, "yolov8": 0.7}  # IoU; the other layouts have no duplicates


def class_count(keys: Description, shapes: Sequence[tuple[int, ...]]) -> int:
    """The number of classes that outputs of these shapes hold, or 0 if they do not have the layout."""
    shape, segments = shapes[0], keys.task == "segment"
    if len(shape) != (4 if keys.output == "yolov2" else 3) or (segments and [len(x) for x in shapes[1:]] != [4]):
        return 0
    extra = shapes[1][1] if segments else int(keys.task == "obb")
    if keys.output == "yolov2":
        return 0 if shape[1] % len(keys.anchors) else max(shape[1] // len(keys.anchors) - 5, 0)
    if keys.output in ("end2end", "rtdetr"):
        return len(keys.classes or [""]) * (shape[2] >= 6 + extra)
    if (shape[1] < shape[2]) != (keys.output == "yolov8"):
        return 0
    count = max(shape[1] - 4 - extra if keys.output == "yolov8" else shape[2] - 5 - extra, 0)
    return min(count, len(keys.classes or [""])) if keys.task == "pose" else count


def decode(outputs: Sequence[Array], keys: Description, classes: int, size: Sequence[int], threshold: float) -> Objects:
    """`size` is the input's rows and columns."""
    boxes, scores, labels, extras = _read(outputs[0][0], keys, classes, size, threshold)
    shapes = np.zeros((len(boxes), p.SHAPE_COLUMNS), np.float32)
    shapes[:, :2], shapes[:, p.RADIUS], shapes[:, p.MINOR] = boxes[:, :2] - 0.5, *np.sort(boxes[:, 2:] / 2).T[::-1]
    shapes[:, p.ANGLE] = (extras[:, -1] if keys.task == "obb" else 0) + np.pi / 2 * (boxes[:, 3] > boxes[:, 2])
    # One particle has one class, so boxes of different classes suppress each other too.
    kept = non_max_suppression(shapes, scores, _MAX_OVERLAP[keys.output]) if keys.output in _MAX_OVERLAP else ...
    shapes, scores, labels = shapes[kept], scores[kept], labels[kept]
    if keys.task == "segment":
        sums = _mask_moments(boxes[kept], np.ascontiguousarray(extras[kept]), outputs[1][0], size[0], size[1])
        return from_moments(sums)._replace(confidence=scores[sums[:, 0] > 0], labels=labels[sums[:, 0] > 0])
    if keys.task == "obb":
        angles = (shapes[:, p.ANGLE] + np.pi / 2) % np.pi - np.pi / 2
        return Objects(shapes[:, :2], shapes[:, p.RADIUS], shapes[:, p.MINOR], angles, scores, labels)
    return Objects(shapes[:, :2], (shapes[:, p.RADIUS] + shapes[:, p.MINOR]) / 2, confidence=scores, labels=labels)


def _read(table: Array, keys: Description, classes: int, size: Sequence[int], threshold: float) -> tuple[Array, ...]:
    """Boxes as centre, width and height; their scores; their classes; and their further columns."""
    if keys.output in ("end2end", "rtdetr"):
        table = table[table[:, 4] > threshold]
        boxes = table[:, :4] * (np.tile(size[::-1], 2).astype(np.float32) if keys.output == "rtdetr" else 1)
        if keys.output == "end2end" and keys.task != "obb":
            boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        return boxes, table[:, 4], table[:, 5].astype(int).clip(0, classes - 1), table[:, 6:]
    if keys.output == "yolov8":
        table = table[:, table[4 : 4 + classes].max(axis=0) > threshold].T
        scores, extras = table[:, 4 : 4 + classes], table[:, 4 + classes :]
    else:
        table = _from_grid(table, keys, size, threshold) if keys.output == "yolov2" else table[table[:, 4] > threshold]
        scores, extras = table[:, 4:5] * table[:, 5 : 5 + classes], table[:, 5 + classes :]
    return np.ascontiguousarray(table[:, :4]), scores.max(axis=1), scores.argmax(axis=1), extras


def _from_grid(grid: Array, keys: Description, size: Sequence[int], threshold: float) -> Array:
    """YOLOv2's cells as rows of centre, width, height, objectness and class probabilities."""
    grid = grid.reshape(len(keys.anchors), -1, *grid.shape[1:])
    anchors, rows, columns = np.nonzero(grid[:, 4] > math.log(threshold / (1 - threshold)))
    raw, cell_px = grid[anchors, :, rows, columns], size[1] / grid.shape[3]
    centres = (np.column_stack([columns, rows]) + expit(raw[:, :2])) * cell_px
    sizes = np.array(keys.anchors)[anchors] * np.exp(raw[:, 2:4].clip(max=10)) * cell_px
    return np.hstack([centres, sizes, expit(raw[:, 4:5]), softmax(raw[:, 5:], axis=1) if len(raw) else raw[:, 5:]])


@compiled
def _mask_moments(boxes: Array, weights: Array, prototypes: Array, height: int, width: int) -> Array:
    """The moments of each object's mask: where its weighted sum of the prototypes is positive, inside its box."""
    sums, stride = np.zeros((len(boxes), 6)), width / prototypes.shape[2]
    for n, box in enumerate(boxes):
        left, right = max(0, math.ceil(box[0] - box[2] / 2)), min(width, math.ceil(box[0] + box[2] / 2))
        top, bottom = max(0, math.ceil(box[1] - box[3] / 2)), min(height, math.ceil(box[1] + box[3] / 2))
        if left >= right or top >= bottom:
            continue
        x0, x1 = max(0, int(left / stride) - 1), min(prototypes.shape[2], int(right / stride) + 2)
        y0, y1 = max(0, int(top / stride) - 1), min(prototypes.shape[1], int(bottom / stride) + 2)
        logits = np.zeros((y1 - y0, x1 - x0), np.float32)
        for k in range(len(prototypes)):
            for y in range(y0, y1):
                for x in range(x0, x1):
                    logits[y - y0, x - x0] += weights[n, k] * prototypes[k, y, x]
        for y in range(top, bottom):
            for x in range(left, right):
                if interpolate(logits, (x + 0.5) / stride - 0.5 - x0, (y + 0.5) / stride - 0.5 - y0) > 0:
                    add_pixel(sums[n], x, y)
    return sums
