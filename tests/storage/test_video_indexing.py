"""A video as a lazy array, and an array as a video."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import av
import dask.array
import numpy as np
import psutil
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis.extra.numpy import basic_indices

from rtcontrol import InputError, open_video

STACK = np.random.default_rng(0).integers(0, 4096, (40, 20, 30), np.uint16)


def write_film(path, codec, numbers):
    """A moving square, so that most frames are predicted from others."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, {"g": "12"}, width=64, height=48, pix_fmt="yuv420p")
        for number in numbers:
            pixels = np.full((48, 64), 30, np.uint8)
            pixels[10:20, number % 50 : number % 50 + 10] = 100 + number
            frame = av.VideoFrame.from_ndarray(pixels, "gray")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def counting(video):
    """The video, the start of each read, and a list that grows with each frame."""
    starts, read = [], []

    def frames(start):
        starts.append(start)
        for frame in video.frames(start):
            read.append(1)
            yield frame

    return replace(video, _read=frames), starts, read


@given(basic_indices(STACK.shape, allow_newaxis=True))
def test_indexing_is_numpys(key):
    for video in (exact := open_video(STACK), replace(exact, count=None, seeks_exactly=False)):
        np.testing.assert_array_equal(video[key], STACK[key], strict=True)


@pytest.mark.parametrize(
    "key",
    [
        [3, -1, 3],
        STACK[:, 0, 0] > 2000,
        STACK > 4000,
        ([1, 5], [2, 3], [4, 5]),
        (2, slice(None), [1, 2]),
        (slice(1, 4), [1, 2]),
        (..., [7, 1]),
        np.array([[1, 2], [3, 4]]),
    ],
)
def test_lists_and_masks_index_as_in_numpy(key):
    np.testing.assert_array_equal(open_video(STACK)[key], STACK[key], strict=True)


def test_a_file_is_read_lazily_and_in_one_pass(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK)
    video, starts, read = counting(open_video(tmp_path / "a.tif"))
    assert (len(video), video.shape, video.dtype, video.ndim, video.size) == (40, STACK.shape, np.uint16, 3, STACK.size)
    assert len(read) == 2
    starts.clear()
    for n in range(40):
        video[n][:] = 0  # the caller gets a copy
        np.testing.assert_array_equal(video[n, 2:5], STACK[n, 2:5])
    assert starts == [0]
    np.testing.assert_array_equal(np.asarray(video), STACK, strict=True)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(video.__getitem__, range(-40, 0))), STACK)
    np.testing.assert_array_equal(dask.array.from_array(video, (7, 20, 30)).sum(axis=0), STACK.sum(axis=0))
    with pytest.raises(IndexError, match="no frame 40"):
        video[40]


def test_the_file_closes_when_the_video_is_dropped(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK)
    video = open_video(path)
    video[3]
    assert str(path) in str(psutil.Process().open_files())
    del video
    assert str(path) not in str(psutil.Process().open_files())


def test_thumbnails_are_not_frames(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for frame in STACK:
            file.write(frame, metadata=None)
            file.write(frame[::2, ::2], metadata=None, subfiletype=1)
    video = open_video(tmp_path / "a.tif")
    np.testing.assert_array_equal([len(video), *video[[30, -1], 0, 0]], [40, *STACK[[30, -1], 0, 0]])


@pytest.mark.parametrize("numbers", [range(70), [*range(15), *range(40, 95)]], ids=["whole", "dropped"])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "h264"), ("a.mkv", "h264"), ("a.avi", "h264"), ("a.avi", "mpeg4"), ("a.mpg", "mpeg2video")],
)
def test_a_films_frames_are_those_of_reading_it_in_order(tmp_path, name, codec, numbers):
    path = write_film(tmp_path / name, codec, numbers)
    frames, (video, _, read) = np.array(list(iter(open_video(path)))), counting(open_video(path))
    assert video
    np.testing.assert_array_equal(video[2], frames[2])
    assert len(read) == 3
    assert video.shape == (70, 48, 64)
    for index in np.random.default_rng(0).integers(-70, 70, 12):
        np.testing.assert_array_equal(video[index], frames[index])
    np.testing.assert_array_equal(video[::-3], frames[::-3])
    np.testing.assert_array_equal(open_video(path, frames="50:"), frames[50:])


def test_a_damaged_film_never_looks_shorter(tmp_path):
    def frames(start):
        yield from STACK[start:5]
        raise ValueError("damaged")

    video = replace(open_video(STACK), _read=frames, seeks_exactly=False)
    for _ in range(2):
        with pytest.raises(InputError, match="damaged"):
            len(video)


def test_arrays_of_every_kind_are_videos(tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    lazy = dask.array.from_array(STACK, (7, 10, 30)), zarr.create_array({}, data=STACK, chunks=(3, 20, 30))
    for source in (STACK, list(STACK), STACK.astype(">u2"), np.load(tmp_path / "a.npy", mmap_mode="r"), *lazy):
        np.testing.assert_array_equal(np.asarray(open_video(source)), STACK, strict=True)
    assert open_video(STACK[0]).shape == (1, 20, 30)
    np.testing.assert_array_equal(open_video(np.stack([STACK, STACK + 1], axis=1), channel=1), STACK + 1)
    part = open_video(open_video(STACK, frames=(5, None), crop=(2, 3, 20, 10)), frames="7:9", crop="1,1,5,5")
    np.testing.assert_array_equal(part, STACK[7:9, 4:9, 3:8])
    assert (part.origin_px, part.whole_shape, list(part.numbers)) == ((3, 4), (20, 30), [7, 8])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros(5), "not images"),
        (np.zeros((2, 20, 20), complex), "not images"),
        ([], "no frames"),
        (["a.tif", "b.tif"], "frame 0 is .* not an image"),
        ([STACK[0], STACK[1, :5]], "unlike those before"),
        (iter(STACK), "must be a path, an array"),
        (None, "must be a path, an array"),
    ],
)
def test_other_objects_are_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        list(open_video(source))
