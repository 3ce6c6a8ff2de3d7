"""The recorder on disks that are slow or nearly full, and in folders that someone empties."""

import os
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from running_service import until

from rtcontrol import InputError, Recording, open_video
from rtcontrol.interfaces.messages import Result, Scanning, Sensor, Stamps
from rtcontrol.recording import recorder as module
from rtcontrol.recording.journal import Analysed, Exposed
from rtcontrol.recording.provenance import Provenance
from rtcontrol.recording.session import RecordingJob
from rtcontrol.storage.recording import pixels

SENSOR = Sensor("test", 100, 50, "uint16", 0.1, 100.0, 0.001)


def begin(folder, reserve_gb=0.0, every=1):
    job = RecordingJob(1, str(folder), False, "", reserve_gb, Scanning(), every, None, None)
    made = module.Recorder(job, SENSOR, Provenance({}, {}), lambda frame: np.full((50, 100), frame, np.uint16))
    until(lambda: made.status()["state"] != "starting")
    return made


def feed(recorder, frames):
    for frame in frames:
        stamps = Stamps(frame, frame * 10**7)
        result = Result(
            stamps, 1.0, {"levels": np.array([(frame,)], [("mean", "f4")])}, {"map": np.full((2, 3), frame)}
        )
        recorder.accept([Exposed(stamps), Analysed(stamps, 0, result)])


def end(recorder):
    recorder.finish("it was stopped")
    until(lambda: not recorder.is_open)
    recording, said = Recording(recorder.job.folder), recorder.status()
    assert (len(recording), len(recording.missing)) == (said["frames"], said["missing"])
    assert [frame[0, 0] - recording.folder.first for frame in recording.video] == list(recording.video.numbers)
    return recording, said


def test_a_hung_disk_uses_bounded_memory_and_counts_the_dropped_frames(tmp_path, monkeypatch):
    moving, write = threading.Event(), pixels.PixelWriter.write
    monkeypatch.setattr(module, "MAX_QUEUED_BYTES", 400_000)
    monkeypatch.setattr(pixels.PixelWriter, "write", lambda *arguments: moving.wait() and write(*arguments))
    recorder = begin(tmp_path / "a")
    feed(recorder, range(100))
    assert "too slow" in recorder.status()["trouble"]
    moving.set()
    until(lambda: recorder.status()["stored"] + recorder.status()["missing"] == 100)
    recording, _ = end(recorder)
    assert list(recording.missing) == list(range(37, 100))
    assert (
        list(recording.result("levels")["mean"]) == list(recording.result("map")["image"][:, 0, 0]) == list(range(100))
    )


def test_pixels_stop_at_the_reserve_and_results_at_half_of_it(tmp_path, monkeypatch):
    disk = SimpleNamespace(free=0.5e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    assert "0.5 GB free" in begin(tmp_path / "a", 1).status()["trouble"]
    assert not (tmp_path / "a").exists()
    disk.free = 2e9
    recorder = begin(tmp_path / "a", 1)
    for frame, free in enumerate([2e9, 2e9, 0.9e9, 0.9e9, 0.9e9]):
        disk.free, written = free, recorder.status()["gigabytes"]
        feed(recorder, [frame])
        until(lambda written=written: recorder._queued_bytes == 0 and recorder.status()["gigabytes"] >= written)
    assert (recorder.status()["state"], recorder.status()["missing"], "reserve" in recorder.status()["trouble"]) == (
        "recording",
        2,
        True,
    )
    disk.free = 0.4e9
    feed(recorder, [5])
    recording, said = end(recorder)
    assert (said["state"], list(recording.missing)) == ("failed", [3, 4, 5])


@pytest.mark.parametrize(("every", "missing"), [(1, [3, 4, 5, 6]), (3, [3, 6])])
def test_frames_that_the_camera_lost_are_missing_and_files_roll_over(tmp_path, monkeypatch, every, missing):
    monkeypatch.setattr(pixels, "_MAX_PAGES", 2)
    recorder = begin(tmp_path / "a", every=every)
    feed(recorder, [10, 11, 12, *range(17, 30)])
    recording, _ = end(recorder)
    assert list(recording.missing) == missing
    assert recording.frame(18)[0, 0] == 28


def recorded_seven(folder, monkeypatch):
    """In files of three frames, of which the last is still open."""
    monkeypatch.setattr(pixels, "_MAX_PAGES", 3)
    recorder = begin(folder)
    feed(recorder, range(7))
    until(lambda: recorder._queued_bytes == 0)
    return recorder


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (shutil.rmtree, range(7)),
        (lambda frames: frames.rename(frames.parent.parent / "elsewhere"), range(7)),
        (lambda frames: (frames / "000000.tif").unlink(), range(3)),
        (lambda frames: (frames / "000001.tif").write_bytes(b"II*\0"), range(3, 6)),
    ],
)
def test_frames_that_are_deleted_meanwhile_are_missing_and_later_ones_are_kept(tmp_path, monkeypatch, harm, lost):
    recorder = recorded_seven(tmp_path / "a", monkeypatch)
    harm(tmp_path / "a/frames")
    until(lambda: recorder.accept([]) or "deleted" in str(recorder.status()["trouble"]))
    feed(recorder, range(7, 12))
    recording, said = end(recorder)
    assert (list(recording.missing), said["stored"]) == (list(lost), 12 - len(lost))
    assert recording.info["end"]["missing"] == len(lost)


def test_frames_that_are_deleted_in_the_last_moment_or_afterwards_are_missing(tmp_path, monkeypatch):
    recorder = recorded_seven(tmp_path / "a", monkeypatch)
    (tmp_path / "a/frames/000002.tif").unlink()
    assert list(end(recorder)[0].missing) == [6]
    (tmp_path / "a/frames/000000.tif").unlink()
    assert list(Recording(tmp_path / "a").missing) == [0, 1, 2, 6]
    with pytest.raises(InputError, match=r"lacks frames/000000\.tif"):
        list(Recording(tmp_path / "a").video)


@pytest.mark.parametrize("name", ["recording.json", "frames.npy", "steps.npy", "events.jsonl", "results", "."])
def test_a_recording_that_loses_any_other_file_fails(tmp_path, monkeypatch, name):
    recorder, path = recorded_seven(tmp_path / "a", monkeypatch), tmp_path / "a" / name
    (shutil.rmtree if path.is_dir() else os.unlink)(path)
    feed(recorder, range(7, 9))
    recorder.finish("it was stopped")
    until(lambda: not recorder.is_open)
    said = recorder.status()
    assert (said["state"], "deleted" in said["trouble"], said["stored"]) == ("failed", True, 0 if name == "." else 9)


def test_the_tiffs_state_their_frame_interval_while_they_grow_and_when_they_are_closed(tmp_path):
    recorder, path = begin(tmp_path / "a", every=2), tmp_path / "a/frames/000000.tif"
    feed(recorder, range(4))
    until(lambda: recorder.status()["stored"] == 2)
    killed = open_video(shutil.copy(path, tmp_path / "killed.tif"))
    assert (killed.fps, killed.pixel_size_um, list(killed[:, 0, 0])) == (50, pytest.approx(0.1), [0, 2])
    recorder.accept([Exposed(Stamps(frame, frame * 10**7, period_s=0.0125)) for frame in range(4, 10)])
    end(recorder)
    assert (open_video(path).fps, list(open_video(path)[:, 0, 0])) == (40, [0, 2, 4, 6, 8])
    with tifffile.TiffFile(path) as file:
        assert (file.series[0].axes, file.series[0].shape) == ("TYX", (5, 50, 100))
        assert "images" not in file.imagej_metadata  # ImageJ would then read the pixels as one block
