"""Reading videos."""

import cv2
import numpy as np
import pytest
import tifffile

from rtcontrol import InputError
from rtcontrol.storage.video import open_video

STACK = np.random.default_rng(0).integers(0, 4096, (12, 20, 30), np.uint16)


@pytest.mark.parametrize("count", [1, 3, 4, 12])
@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack"},
        {"photometric": "minisblack", "byteorder": ">", "metadata": None},
        {"photometric": "minisblack", "compression": "zlib", "bigtiff": True},
        {"photometric": "minisblack", "ome": True, "metadata": {"axes": "TYX"}},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
    ],
)
def test_a_tiff_stack_reads_back_exactly(tmp_path, count, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:count], **options)
    video = open_video(tmp_path / "a.tif")
    assert video.count == count
    np.testing.assert_array_equal(list(video), STACK[:count])


def test_a_tiff_written_frame_by_frame_is_one_video(tmp_path):
    for frame in STACK:
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    np.testing.assert_array_equal(list(open_video(tmp_path / "a.tif")), STACK)


def test_a_folder_reads_in_natural_order_past_stray_files(tmp_path):
    for number, frame in enumerate(STACK):
        (tmp_path / f"prüfung_{number}.PNG").write_bytes(cv2.imencode(".png", frame)[1])
    for stray in ("notes.txt", "._prüfung_0.PNG", "Thumbs.db"):
        (tmp_path / stray).write_text("stray")
    np.testing.assert_array_equal(list(open_video(tmp_path)), STACK)


def test_colour_becomes_grey(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.repeat(STACK[..., None], 3, axis=3), photometric="rgb")
    np.testing.assert_array_equal(list(open_video(tmp_path / "a.tif")), STACK)


def test_several_channels_are_not_mixed_into_one_video(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK.reshape(6, 2, 20, 30), imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(InputError, match="T 6, C 2"):
        open_video(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.mp4", "a.avi", "a.docx"])
@pytest.mark.parametrize("content", [b"", b"not a video at all"])
def test_an_unreadable_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        list(open_video(tmp_path / name))


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None}, {"compression": "zlib"}])
def test_a_truncated_stack_is_refused_rather_than_shortened(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options)
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:8000])
    with pytest.raises(InputError, match=r"a\.tif"):
        list(open_video(tmp_path / "a.tif"))


@pytest.mark.parametrize(("name", "shape"), [("stuck.tif", (5, 512, 512)), ("bulk-water.mov", (480, 424, 640))])
def test_public_samples(data, name, shape):
    video = open_video(data / "formats" / name)
    assert (sum(1 for _ in video), *video.first().shape) == shape
