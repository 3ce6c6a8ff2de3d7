"""Arrays with any number of axes as videos: NumPy, HDF5 and Zarr."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.storage.images import check_size, grey
from rtcontrol.storage.units import in_s, in_um
from rtcontrol.storage.videos.axes import CHANNEL, DATASET, POSITION, Axis, Choice, kind_of, select
from rtcontrol.storage.videos.camera_metadata import camera_metadata, mosaic_in
from rtcontrol.storage.videos.video import Frames, Video, aspect_of, in_ms, per_second

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
ARRAY = Path("<array>")  # the `path` of a video that has no file
_BLOCK_BYTES, _MAX_BLOCK_BYTES = 8 << 20, 256 << 20
_MIN_SIDE_PX = 16

Opener = Callable[[], contextlib.AbstractContextManager[Any]]


def open_numpy(path: Path, choice: Choice) -> Video:
    return _video(path, lambda: contextlib.nullcontext(np.lib.format.open_memmap(path, "r")), choice)


def open_array(array: Any, choice: Choice) -> Video:
    """An array that is in memory or lazy, or a sequence of frames."""
    if isinstance(getattr(array, "dtype", None), np.dtype) and hasattr(array, "ndim"):
        labels = [each for each in getattr(array, "dims", ()) if isinstance(each, str)]  # xarray's
        return _video(ARRAY, lambda: contextlib.nullcontext(array), choice, labels)
    if not (hasattr(array, "__len__") and hasattr(array, "__getitem__")) or isinstance(array, Mapping):
        raise InputError(f"A video must be a path, an array or a list of frames, and not a {type(array).__name__}.")
    select(ARRAY, [], choice)
    if not len(array):
        raise InputError(f"{ARRAY} holds no frames.")

    def read(start: int) -> Frames:
        for number in range(start, len(array)):
            frame = np.array(array[number])
            if frame.dtype.kind not in "buif" or frame.ndim - _has_colours(frame.shape) != 2 or not frame.size:
                raise InputError(f"{ARRAY}: frame {number} is {frame.dtype} of shape {frame.shape}, and not an image.")
            check_size(ARRAY, frame.shape[1], frame.shape[0])
            yield grey(frame)

    return Video(ARRAY, len(array), read)


def open_hdf5(path: Path, choice: Choice) -> Video:
    import h5py

    found: dict[str, Any] = {}
    with h5py.File(path, "r") as file:
        file.visititems(found.__setitem__)
        images = {name: each for name, each in found.items() if isinstance(each, h5py.Dataset) and _holds_images(each)}
        names = [name for name, each in images.items() if each.ndim > 2 or choice.dataset is not None] or list(images)
        if not names:
            raise InputError(f"{path} holds no dataset of images.")
        wanted = choice.dataset.lstrip("/") if isinstance(choice.dataset, str) else choice.dataset
        name = names[select(path, [Axis(DATASET, len(names), names)], Choice(dataset=wanted))[0][0]]
        labels, attributes = [each.label for each in images[name].dims], dict(file.attrs) | dict(images[name].attrs)

    @contextlib.contextmanager
    def opener() -> Iterator[Any]:
        with h5py.File(path, "r") as file:
            yield file[name]

    return _video(path, opener, choice._replace(dataset=None), labels, (), **_metadata(attributes))


def hdf5_parts(path: Path) -> list[Path]:
    """The other files that hold the pixels of its virtual and external datasets."""
    import h5py

    found: dict[str, Any] = {}
    with h5py.File(path, "r") as file:
        file.visititems(found.__setitem__)
        datasets = [each for each in found.values() if isinstance(each, h5py.Dataset)]
        names = [source.file_name for each in datasets if each.is_virtual for source in each.virtual_sources()]
        names += [name for each in datasets for name, *_ in each.external or ()]
    return [folder / name for name in names for folder in (path.parent, Path())]  # HDF5 looks in both


def open_zarr(path: Path, choice: Choice) -> Video:
    zarr = import_extra("zarr", "zarr")
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return _video(path, lambda: contextlib.nullcontext(root), choice, (), (), **_metadata(dict(root.attrs)))
    images = dict(_ome_images(root))
    if not images:
        raise InputError(f"{path} holds no OME-Zarr image. Name the folder of one of its arrays.")
    names = list(images)
    group, ome = images[
        names[select(path, [Axis(POSITION, len(names), names)], Choice(position=choice.position))[0][0]]
    ]
    scales = ome["multiscales"][0]
    finest = scales["datasets"][0]
    axes = [each if isinstance(each, dict) else {"name": each} for each in scales.get("axes", "tczyx")]
    steps = [*finest.get("coordinateTransformations", []), *scales.get("coordinateTransformations", [])]
    factors = np.prod([np.ones(len(axes)), *(each["scale"] for each in steps if "scale" in each)], axis=0)
    sizes = {axis["name"]: (factor, axis.get("unit")) for axis, factor in zip(axes, factors.tolist(), strict=True)}
    width_um, height_um = (in_um(*sizes.get(name, (None, None))) for name in "xy")
    return _video(
        path,
        lambda: contextlib.nullcontext(group[finest["path"]]),
        choice._replace(position=None),
        [axis["name"] for axis in axes],
        [each.get("label", "") for each in ome.get("omero", {}).get("channels", [])],
        fps=per_second(in_s(*sizes.get("t", (None, None)))),
        pixel_size_um=width_um,
        pixel_aspect=aspect_of(width_um, height_um),
    )


def _ome_images(group: Any) -> Iterator[tuple[str, tuple[Any, Mapping[str, Any]]]]:
    """A plate, or the output of bioformats2raw, holds several images."""
    ome = group.attrs.get("ome", dict(group.attrs))
    if "multiscales" in ome:
        yield group.path, (group, ome)
    else:
        for _, each in sorted(group.groups(), key=lambda named: (len(named[0]), named[0])):
            yield from _ome_images(each)


def _holds_images(array: Any) -> bool:
    sides = sorted(array.shape)[-2:]
    return bool(array.dtype.kind in "buif" and len(sides) == 2 and min(sides) >= _MIN_SIDE_PX)


def _has_colours(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] <= 4


def _metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of `Video`. Fiji and ilastik write the pixel size as `element_size_um`, in the order z, y, x."""

    def numbers(name: str) -> list[float]:
        values = np.ravel(attributes.get(name, ()))
        return values.tolist() if values.dtype.kind in "uif" else []

    sizes_um = [None, None, *(in_um(each, "um") for each in numbers("pixel_size_um") or numbers("element_size_um"))]
    return {
        "fps": in_s([0, *numbers("fps")][-1], "s"),
        "pixel_size_um": sizes_um[-1],
        "pixel_aspect": aspect_of(sizes_um[-1], sizes_um[-2]),
        "exposure_ms": in_ms([0, *numbers("exposure_ms")][-1], "ms"),
        "mosaic": mosaic_in(str(attributes.get("pixel_format"))),
        "camera": camera_metadata(
            {name: attributes.get(name) for name in ("em_gain", "electrons_per_count", "offset")}
        ),
    }


def _video(
    path: Path,
    opener: Opener,
    choice: Choice,
    labels: Sequence[str] = (),
    channels: Sequence[str] = (),
    **metadata: Any,
) -> Video:
    with opener() as array:
        shape, dtype, chunks = tuple(array.shape), array.dtype, getattr(array, "chunks", None)
    if len(shape) < 2 or dtype.kind not in "buif" or 0 in shape:
        raise InputError(f"{path} holds {dtype} of shape {shape}, which is not images.")
    names = [label.lower() for label in labels] or [""] * len(shape)
    colours = _has_colours(shape) and names[-1] in ("", "s") and shape[-1] != 2
    # Rows and columns are the last two, before any colours or few channels, unless the labels say otherwise.
    first = len(shape) - 2 - _has_colours(shape)
    plane = [names.index("y"), names.index("x")] if {"x", "y"} <= set(names) else [first, first + 1]
    outer = [n for n in range(len(shape) - colours) if n not in plane]
    check_size(path, shape[plane[1]], shape[plane[0]])
    kinds = [CHANNEL if n > plane[1] and not names[n] else kind_of(names[n]) for n in outer]
    axes = [
        Axis(kind, size, channels if kind == CHANNEL and len(channels) == size and all(channels) else ())
        for kind, size in zip(kinds, (shape[n] for n in outer), strict=True)
    ]
    index, time = select(path, axes, choice)
    time, chosen = None if time is None else outer[time], dict(zip(outer, index, strict=True))
    count, frame_bytes = 1 if time is None else shape[time], shape[plane[0]] * shape[plane[1]] * dtype.itemsize
    # Read whole chunks, so that none is decompressed twice.
    deep = int(np.max(chunks[time])) if chunks and time is not None else 1  # Dask lists every chunk
    block = max(1, min(deep * max(1, _BLOCK_BYTES // (deep * frame_bytes)), _MAX_BLOCK_BYTES // frame_bytes))

    def read(start: int) -> Frames:
        for begin in range(start, count, block):
            cuts = [
                slice(begin, begin + block)
                if n == time
                else slice(chosen[n], chosen[n] + 1)
                if n in chosen
                else slice(None)
                for n in range(len(shape))
            ]
            with opener() as array:  # reopen per block, or a memory-mapped file would fill the memory
                frames = np.moveaxis(np.array(array[tuple(cuts)]), outer + plane, range(len(outer) + 2))
            yield from map(grey, frames.reshape(-1, *frames.shape[len(outer) :]))

    return Video(path, count, read, **metadata)
