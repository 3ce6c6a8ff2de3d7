"""What a video states about itself, parts of a video, and repeated frames."""

from fractions import Fraction

import av
import cv2
import h5py
import numpy as np
import pytest
import tifffile

from rtcontrol import InputError, open_video
from rtcontrol.storage.videos.camera_metadata import CameraMetadata, camera_metadata
from rtcontrol.storage.videos.repeats import repeated_frames


def spots(count=48, step_px=0.7, noise=3.0, number=25, seed=0):
    rng, axis = np.random.default_rng(seed), np.arange(96)
    places = rng.uniform(8, 88, (number, 2)) + np.cumsum(rng.normal(0, step_px, (count, number, 2)), axis=0)
    x, y = (np.exp(-((axis - places[..., n, None]) ** 2) / 8) for n in (0, 1))
    return np.clip(30 + 120 * y.transpose(0, 2, 1) @ x + rng.normal(0, noise, (count, 96, 96)), 0, 255).astype("u1")


def film(path, frames, codec="libx264", pixels="yuv420p", aspect=1, **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, options=options)
        context = stream.codec_context
        context.height, context.width = frames[0].shape
        context.pix_fmt, context.sample_aspect_ratio = pixels, Fraction(aspect)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    return open_video(path)


@pytest.mark.parametrize(
    ("codec", "pixels", "options", "expected"),
    [
        ("libx264", "yuv420p", {}, "h264"),
        ("libx264", "yuv444p", {"qp": "1"}, "h264"),
        ("libx264", "yuv420p", {"qp": "0"}, None),
        ("libx264", "gray10le", {"qp": "0"}, None),
        ("libx265", "gray", {"x265-params": "log-level=none"}, "hevc"),
        ("libx265", "gray", {"x265-params": "log-level=none:lossless=1"}, None),
        ("libvpx-vp9", "yuv420p", {"crf": "30"}, "vp9"),
        ("libvpx-vp9", "yuv420p", {"lossless": "1"}, None),
        ("jpeg2000", "gray", {}, "jpeg2000"),
        ("jpeg2000", "gray", {"pred": "dwt53"}, None),
        ("mjpeg", "yuvj420p", {}, "mjpeg"),
        ("ffv1", "gray", {}, None),
    ],
)
def test_a_film_says_whether_its_codec_is_lossy(tmp_path, codec, pixels, options, expected):
    assert film(tmp_path / "a.mkv", spots(4), codec, pixels, **options).lossy_codec == expected


def test_a_folder_of_jpegs_is_lossy(tmp_path):
    for number, frame in enumerate(spots(2)):
        cv2.imwrite(str(tmp_path / f"{number}.jpg"), frame)
    assert open_video(tmp_path).lossy_codec == "jpeg"


def test_files_state_their_pixel_aspect_and_exposure(tmp_path):
    frames = spots(5)
    ome = {"axes": "TYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.1, "Plane": {"ExposureTime": [0.02] * 5}}
    tifffile.imwrite(tmp_path / "a.ome.tif", frames, metadata=ome)
    tifffile.imwrite(tmp_path / "b.tif", frames, imagej=True, resolution=(5, 10), metadata={"unit": "um"})
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.create_dataset("a", data=frames).attrs.update(element_size_um=(1, 0.1, 0.2), exposure_ms=20)
    videos = [open_video(tmp_path / name) for name in ("a.ome.tif", "b.tif", "c.h5")]
    assert [(each.pixel_size_um, each.pixel_aspect) for each in videos] == [(0.2, 2)] * 3
    assert [each.exposure_ms for each in videos] == [20, None, 20]
    assert film(tmp_path / "d.mp4", frames, aspect=2).pixel_aspect == 2


def test_a_stated_mosaic_follows_a_crop(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", spots(1)[0], extratags=[(33422, "B", 4, bytes([0, 1, 1, 2]), True)])
    found = [open_video(tmp_path / "a.tif", crop=crop).mosaic for crop in (None, "1,0,8,8", "0,1,8,8", "1,1,8,8")]
    assert found == ["RGGB", "GRBG", "GBRG", "BGGR"]


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"Gain": "300", "Output_Amplifier": "Electron Multiplying"}, CameraMetadata(300)),
        ({"Gain": "300", "Output_Amplifier": "Conventional"}, CameraMetadata()),
        ({"MultiplierGain": "50", "Port": "Normal", "Offset": "0"}, CameraMetadata()),
        ({"CONVERSION FACTOR COEFF": "0.46", "CONVERSION FACTOR OFFSET": "100"}, CameraMetadata(None, 0.46, 100)),
    ],
)
def test_camera_properties_are_understood(properties, expected):
    assert camera_metadata(properties) == expected


def test_micro_manager_states_the_exposure_and_em_gain(data):
    video = open_video(next(data.glob("formats/*MMStack.ome.tif")), position=1)
    assert (video.exposure_ms, video.camera.em_gain) == (3, 100)


@pytest.mark.parametrize("name", ["a.tif", "a.mkv", "a.mp4"])
def test_a_part_of_a_video_knows_its_place(tmp_path, name):
    path = tmp_path / name
    tifffile.imwrite(path, spots(12)) if name == "a.tif" else film(path, spots(12))
    whole, part = np.array(list(open_video(path))), open_video(path, frames="3:9", crop="10,20,30,40")
    np.testing.assert_array_equal(list(part), whole[3:9, 20:60, 10:40])
    np.testing.assert_array_equal(list(part.frames(4)), whole[7:9, 20:60, 10:40])
    assert (part.count, part.numbers.tolist(), part.origin_px) == (6, [3, 4, 5, 6, 7, 8], (10, 20))
    assert [open_video(path, frames=text).count for text in (":5", "5:", "5:99")] == [5, 7, 7]


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"frames": "5"}, "START:STOP"),
        ({"frames": "12:"}, "0 to 11"),
        ({"frames": "5:5"}, "no frames"),
        ({"crop": "1,2,3"}, "X,Y,WIDTH,HEIGHT"),
        ({"crop": "90,0,7,7"}, "outside the 96×96"),
        ({"crop": "0,0,0,7"}, "empty"),
    ],
)
def test_an_impossible_part_is_refused(tmp_path, choice, cause):
    np.save(tmp_path / "a.npy", spots(12))
    with pytest.raises(InputError, match=cause):
        open_video(tmp_path / "a.npy", **choice)


@pytest.mark.parametrize("codec", [None, "libx264", "mpeg4"])
@pytest.mark.parametrize("ratio", [1, 1.25, 2, 3])
def test_repeats_are_found(tmp_path, codec, ratio):
    shown = (np.arange(48) / ratio).astype(int)
    frames = film(tmp_path / "a.mp4", spots()[shown], codec) if codec else spots()[shown]
    np.testing.assert_array_equal(repeated_frames(frames), np.diff(shown, prepend=-1) == 0)


@pytest.mark.parametrize("options", [None, {}, {"g": "4"}, {"crf": "35"}, {"crf": "15"}])
@pytest.mark.parametrize("noise", [0, 3])
def test_a_still_sample_is_not_a_repeat(tmp_path, options, noise):
    frames = spots(step_px=0, noise=noise)
    assert not repeated_frames(frames if options is None else film(tmp_path / "a.mp4", frames, **options)).any()


@pytest.mark.parametrize("seed", range(4))
def test_the_small_steps_of_a_lone_particle_are_not_repeats(tmp_path, seed):
    assert not repeated_frames(film(tmp_path / "a.mp4", spots(number=1, seed=seed))).any()


def test_a_sample_that_moves_in_steps_has_new_noise_in_every_frame():
    frames = spots(noise=0, step_px=2)[np.arange(48) // 3] + np.random.default_rng(0).normal(0, 2, (48, 96, 96))
    assert not repeated_frames(frames).any()


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_very_short_video_has_no_repeats(count):
    assert repeated_frames(spots(3)[:count]).tolist() == [False] * count
