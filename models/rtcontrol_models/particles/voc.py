"""Training scenes cut from a lab's own images and their Pascal VOC annotations."""

import math
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np

from rtcontrol.analyses.particles.normalise import measure_levels
from rtcontrol.analyses.particles.spec import ParticleClass
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics import profiles as p
from rtcontrol.storage.images import IMAGE_SUFFIXES, read_image
from rtcontrol_models.particles import imperfections
from rtcontrol_models.particles.scenes import Scene, Style


class Annotated(NamedTuple):
    image: Array  # float32, minus its median and divided by its noise
    names: list[str]
    shapes: Array  # (n, SHAPE_COLUMNS); the angle is NaN where none is annotated


def read_voc(folder: Path) -> list[Annotated]:
    """Every annotation below `folder`, each with the image that it names or that shares its stem."""
    files = sorted(path for path in folder.rglob("*") if not path.name.startswith("."))
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    found = [_read(path, images) for path in files if path.suffix.lower() == ".xml"]
    if not any(each.names for each in found):
        raise InputError(f"voc: there is no .xml file with an annotated object in {folder}.")
    return found


def _image_for(path: Path, named: str, images: list[Path]) -> Path:
    """Find the image in the nearest folder that has the annotation's file stem, or else the stem of `named`."""
    for stem in (path.stem, PureWindowsPath(named).stem):
        matches = [each for each in images if each.stem == stem]
        nearness = [len(Path(os.path.commonpath([each, path])).parts) for each in matches]
        nearest = [each for each, near in zip(matches, nearness, strict=True) if near == max(nearness)]
        if len(nearest) > 1:
            raise InputError(f"{path} could belong to {nearest[0]} or to {nearest[1]}. Put it beside its only image.")
        if nearest:
            return nearest[0]
    raise InputError(f"{path} has no image. Put one with the same name in the folder.")


def _read(path: Path, images: list[Path]) -> Annotated:
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}") from None
    image = _image_for(path, root.findtext("filename", ""), images)
    prepared = measure_levels(read_image(image))
    objects = root.findall("object")
    shapes = p.round_shapes(np.zeros((len(objects), 2)), 1.0)
    names = [each.findtext("name", "").strip() for each in objects]
    for number, (each, name, shape) in enumerate(zip(objects, names, shapes, strict=True), start=1):
        try:
            left, top, right, bottom = (
                float(each.findtext(f"bndbox/{tag}", "")) for tag in ("xmin", "ymin", "xmax", "ymax")
            )
            turns = float(each.findtext("orientation", "nan"))
        except ValueError:
            raise InputError(
                f"{path}: object {number} needs numbers in xmin, ymin, xmax, ymax and any orientation."
            ) from None
        x, y = (left + right) / 2, (top + bottom) / 2
        height, width = prepared.image.shape
        if not (name and left < right and top < bottom and -1 <= x <= width and -1 <= y <= height):
            raise InputError(f"{path}: object {number} needs a name, and a box with its centre in {image.name}.")
        # Box edges lie between pixels, and the orientation counts turns anticlockwise on the screen.
        shape[:2] = x - 0.5, y - 0.5
        shape[p.RADIUS] = shape[p.MINOR] = max(right - left, bottom - top) / 2
        shape[p.ANGLE] = -2 * math.pi * turns
    return Annotated(
        (prepared.image - np.median(prepared.image)) / (float(np.median(prepared.noise)) or 1.0), names, shapes
    )


class AnnotatedScenes:
    """Random crops of the annotated images, rotated, mirrored, zoomed and degraded."""

    def __init__(self, classes: Sequence[ParticleClass], images: Sequence[Annotated]) -> None:
        self.classes = tuple(classes)
        self._images = images
        index = {each.name: n for n, each in enumerate(classes)}
        self._labels = [np.array([index[name] for name in each.names], int) for each in images]

    def draw(self, rng: np.random.Generator, side: int, style: Style = "usual") -> Scene:
        choice = int(rng.integers(len(self._images)))
        (image, _, shapes), labels = self._images[choice], self._labels[choice]
        size = np.array(image.shape[::-1])
        zoom, turn = math.exp(rng.uniform(-0.15, 0.15)), rng.uniform(0, 2 * math.pi)
        cos, sin = math.cos(turn), math.sin(turn)
        linear = zoom * np.array([[cos, -sin], [sin, cos]]) @ np.diag([1, rng.choice((-1, 1))])
        shift = side / 2 - linear @ (rng.random(2) * size)
        # Pad with noise, so that no unlabelled particle appears.
        frame = imperfections.white_noise(rng, side)
        transform = np.column_stack([linear, shift])
        cv2.warpAffine(image, transform, (side, side), frame, cv2.INTER_CUBIC, cv2.BORDER_TRANSPARENT)
        if rng.random() < 0.6:
            frame *= np.float32(math.exp(rng.uniform(-0.3, 1.5)))
            frame = imperfections.photograph(rng, frame, float(np.abs(frame).max())).frame
        moved = shapes.copy()
        moved[:, :2] = shapes[:, :2] @ linear.T + shift
        moved[:, p.RADIUS : p.MINOR + 1] *= zoom
        angle = np.nan_to_num(shapes[:, p.ANGLE])
        heading = np.column_stack([np.cos(angle), np.sin(angle)]) @ linear.T
        moved[:, p.ANGLE] = np.arctan2(heading[:, 1], heading[:, 0])
        near = (np.abs(moved[:, :2] - side / 2) < side / 2 + 8).all(axis=1)
        return Scene(frame, labels[near], moved[near])
