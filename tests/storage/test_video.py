"""Reading videos."""

import av
import cv2
import numpy as np
import pytest
import tifffile

from rtcontrol import InputError, open_video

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
    with pytest.raises(InputError, match=r"2 channels \(0 to 1\)\. Choose with --channel"):
        open_video(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.mp4", "a.avi", "a.docx", "a.h5", "a.npy", "a.nd2", "a.tdms"])
@pytest.mark.parametrize("content", [b"", b"II*\0\x08\0", b"not a video at all"])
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


@pytest.mark.parametrize("shape", [(12, 1, 20, 30), (12, 20, 30, 1)])
def test_axes_of_length_one_do_not_count(tmp_path, shape):
    tifffile.imwrite(tmp_path / "a.tif", STACK.reshape(shape), compression="lzw")
    np.testing.assert_array_equal(list(open_video(tmp_path / "a.tif")), STACK)


def test_a_stack_written_in_chunks_is_whole(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for chunk in (STACK[0], STACK[1:7], STACK[7:]):
            file.write(chunk)
    np.testing.assert_array_equal(list(open_video(tmp_path / "a.tif")), STACK)


def test_colour_planes_are_one_image(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:3], photometric="rgb", planarconfig="separate", metadata=None)
    np.testing.assert_allclose(list(open_video(tmp_path / "a.tif")), [STACK[:3].mean(axis=0)], rtol=1e-6)


def test_a_spooled_stack_is_read_in_order_and_once(tmp_path):
    for name, chunk in (("spool.tif", STACK[:5]), ("spool-1.tif", STACK[5:10]), ("spool-2.tif", STACK[10:])):
        tifffile.imwrite(tmp_path / name, chunk)
    cv2.imwrite(tmp_path / "preview.png", STACK[0])
    np.testing.assert_array_equal(list(open_video(tmp_path)), STACK)
    cv2.imwrite(tmp_path / "another.png", STACK[0])
    with pytest.raises(InputError, match="both"):
        open_video(tmp_path)


FILMS = {  # the codec, and FFmpeg's options
    "a.avi": ("mjpeg", {}),
    "a.mkv": ("ffv1", {}),
    "a.mp4": ("h264", {"options": {"movflags": "faststart"}}),
    "a.webm": ("libvpx", {}),
    "a.wmv": ("wmv2", {}),
    "a.mpg": ("mpeg1video", {}),
    "dvd.mpeg": ("mpeg2video", {"format": "vob"}),
    "transport.mpg": ("mpeg2video", {"format": "mpegts"}),
    "blu-ray.mpg": ("mpeg2video", {"format": "mpegts", "options": {"mpegts_m2ts_mode": "1"}}),
    "bare.mpg": ("mpeg1video", {"format": "mpeg1video"}),
}


def write_film(path, numbers, with_sound=False):
    """The sound outlasts the pictures by a quarter."""
    codec, options = FILMS[path.name]
    with av.open(path, "w", **options) as container:
        stream = container.add_stream(
            codec, 25, width=64, height=48, pix_fmt="yuvj420p" if codec == "mjpeg" else "yuv420p"
        )
        sound = container.add_stream("mp2", 48000, layout="mono") if with_sound else None
        for number in numbers:
            frame = av.VideoFrame.from_ndarray(
                np.random.default_rng(number).integers(0, 255, (48, 64), np.uint8), "gray"
            )
            frame.pts = number
            container.mux(stream.encode(frame))
            if sound:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 2400), np.int16), "s16", "mono")
                silence.sample_rate, silence.pts = 48000, 2400 * number
                container.mux(sound.encode(silence))
        for each in container.streams:
            container.mux(each.encode())
    return path


@pytest.mark.parametrize(
    ("name", "with_sound"),
    [*((name, False) for name in FILMS), *((name, True) for name in ("a.avi", "a.mkv", "a.wmv", "a.mpg"))],
)
def test_a_truncated_film_is_refused_rather_than_shortened(tmp_path, name, with_sound):
    path = write_film(tmp_path / name, range(50), with_sound)
    whole = path.read_bytes()
    assert len(list(open_video(path))) == 50
    for share in (0.2, 0.4, 0.6, 0.8, *(() if with_sound else (0.97,))):
        path.write_bytes(whole[: int(share * len(whole)) | 1])
        with pytest.raises(InputError, match=name):
            list(open_video(path))


@pytest.mark.parametrize("name", ["a.mpg", "transport.mpg", "a.avi", "a.mp4"])
def test_a_film_whose_copy_ended_after_any_block_is_called_truncated(tmp_path, name):
    whole = write_film(path := tmp_path / name, range(50)).read_bytes()
    for size in range(8192, len(whole) - 2048, 4096):  # for the first, that is always between two packets
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"{name} is truncated"):
            list(open_video(path))


def test_dropped_frames_are_reported(tmp_path, caplog):
    assert len(list(open_video(write_film(tmp_path / "a.avi", [*range(20), *range(30, 50)])))) == 40
    assert "lacks 10 frames" in caplog.text
