"""What real samples and cameras add to clean spots: structured backgrounds, PSFs with rings, noisy pixels."""

import cv2
import numpy as np
import pytest
import tifffile

from rtcontrol.analyses.molecules import counts, dark_frames
from rtcontrol.analyses.molecules.analyzer import MoleculeAnalyzer
from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.interfaces.messages import Frame, LiveSettings, Sensor, Stamps
from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol.physics.sensors import CameraNoise
from rtcontrol.storage.videos.camera_metadata import CameraMetadata
from rtcontrol_models.molecules import backgrounds, evaluation
from rtcontrol_models.molecules.aberrated import AberratedPsf
from rtcontrol_models.molecules.test_scenes import blinking_movie

SIDE = 96
FLAT = np.full((SIDE, SIDE), 20.0)
EMCCD = CameraNoise(500, 0.06, 30, 200)


def background(kind):
    rng = np.random.default_rng(7)
    parts = {
        "edge": 200 * backgrounds.cell_body(rng, SIDE, 1.5),
        "fibres": 150 * backgrounds.fibres(rng, SIDE, 1.3),
        "granules": 200 * (backgrounds.granules(rng, SIDE, 2.0) + backgrounds.granules(rng, SIDE, 2.5)),
        "haze": 500 * backgrounds.haze(rng, SIDE, 7),
    }
    return 15 + sum(parts[each] for each in kind.split())


def scored(clip, tables=None, **settings):
    score = evaluation.Score()
    tables = tables or evaluation.localise(MoleculeSettings(**settings), clip.frames)
    for table, truth in zip(tables, clip.truth[-len(tables) :], strict=True):
        score.add(table, truth, 100)
    score.table = np.concatenate(tables)
    return score


@pytest.mark.parametrize("kind", ["edge", "fibres", "granules", "haze"])
@pytest.mark.parametrize("model", ["deeploc-2d", "deeploc-astigmatic"])
def test_a_still_background_is_removed(kind, model):
    psf, photons = (NAMED["ordinary"], 2000) if model == "deeploc-2d" else (NAMED["astigmatic"], 8000)
    clip = blinking_movie(background(kind), np.random.default_rng(0), 80, psf=psf, photons=photons, count=6)
    score = scored(clip, model=model)
    assert (score.jaccard >= 0.98, 0.92 < score.coverage < 0.99) == (True, True), str(score)


def test_live_it_follows_a_background_that_bleaches_flickers_and_drifts():
    rng, still = np.random.default_rng(1), background("edge fibres")

    def at(number):
        shift = np.array([[1, 0, 0.01 * number + 1.5 * (number > 70)], [0, 1, 0]])
        moved = cv2.warpAffine(still, shift, still.shape, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        return moved * np.exp(-number / 100) * rng.uniform(0.9, 1.1)

    clip = blinking_movie(at, rng, 100, count=8)
    localiser = Localiser(MoleculeSettings(), FrameFormat(still.shape, (100, 100)))
    assert scored(clip, [localiser.localise(frame) for frame in clip.frames][10:]).jaccard >= 0.97


def test_haze_that_differs_in_every_frame():
    rng = np.random.default_rng(2)
    assert scored(blinking_movie(lambda _: 10 + 400 * backgrounds.haze(rng, SIDE, 8), rng, 12)).jaccard >= 0.95


@pytest.mark.parametrize(("count", "stays_on"), [(10, 1), (25, 0.93), (80, 1)])
def test_molecules_that_stay_on_are_found_as_well_as_in_single_frames(count, stays_on):
    clip = blinking_movie(FLAT, np.random.default_rng(3), 16, count=count, stays_on=stays_on)
    camera = {"offset_adu": 100, "electrons_per_adu": 0.5}
    singly = [evaluation.localise(MoleculeSettings(**camera), frame[None])[0] for frame in clip.frames]
    together, alone = scored(clip, **camera), scored(clip, singly)
    assert (together.jaccard >= alone.jaccard - 0.01, together.rmse_nm < 1.05 * alone.rmse_nm) == (True, True)


def test_a_bright_psf_with_rings_gives_one_row_with_all_its_photons():
    psf = AberratedPsf.random(rng := np.random.default_rng(11))
    score = scored(clip := blinking_movie(FLAT, rng, 40, psf=psf, count=3, photons=30_000), electrons_per_adu=0.5)
    total = psf.images(0, 0, clip.truth[0][:1, 2], np.arange(-13, 14), np.arange(-13, 14)).sum()
    assert score.jaccard > 0.95
    assert np.median(score.table["photons"]) == pytest.approx(total * np.median(np.array(clip.truth)[..., 3]), rel=0.1)


def test_a_saturated_spot_gives_one_row():
    score = scored(blinking_movie(FLAT, np.random.default_rng(4), 10, count=3, photons=600_000))
    assert (score.jaccard > 0.9, np.nanmedian(np.abs(np.concatenate(score.errors_nm))) < 2) == (True, True)


@pytest.mark.parametrize("chip", [CameraNoise(), EMCCD], ids=["sCMOS", "EMCCD"])
@pytest.mark.parametrize(("width_px", "photons"), [(0.65, 3000), (0.75, 8000), (1.3, 300)])
def test_photons_are_within_a_tenth_or_marked_as_uncalibrated(chip, width_px, photons):
    clip = blinking_movie(FLAT, np.random.default_rng(5), 120, width_px=width_px, photons=photons, chip=chip)
    localiser = Localiser(MoleculeSettings(), FrameFormat(FLAT.shape, (100, 100)))
    localiser.calibrate(clip.frames)
    conversion = localiser.camera.conversion
    assert conversion.is_calibrated or photons < 1000
    assert not conversion.is_calibrated or conversion.gain == pytest.approx(chip.electrons_per_adu, rel=0.1)


def test_the_files_metadata_calibrate_frames_without_signal():
    frames = list(EMCCD.read(np.full((4, 64, 64), 20.0), np.random.default_rng(6)))
    conversion = counts.measure(frames, stated=FrameFormat((64, 64), (100, 100), camera=CameraMetadata(200, 12)))
    assert not counts.measure(frames).is_calibrated
    assert (conversion.gain, conversion.scale, conversion.is_calibrated) == (0.06, 0.03, True)
    assert conversion.offset == pytest.approx(500, abs=30)


def test_dark_frames_take_out_noisy_pixels(tmp_path):
    rng, dim = np.random.default_rng(8), np.full((SIDE, SIDE), 3.0)
    noise = np.where(rng.random(dim.shape) < 0.03, 10, 1.2)
    chip = CameraNoise(200 + rng.normal(0, 6, dim.shape), 0.5, noise)
    tifffile.imwrite(tmp_path / "dark.tif", chip.read(np.zeros((200, *dim.shape)), rng))
    clip = blinking_movie(dim, rng, 30, photons=300, chip=chip)
    settings, frames = MoleculeSettings(electrons_per_adu=0.5), FrameFormat(dim.shape, (100, 100))
    localiser = Localiser(settings, dark_frames.with_maps(frames, tmp_path / "dark.tif"))
    localiser.calibrate(clip.frames)
    with_maps, without = scored(clip, list(localiser.localise_all(clip.frames))), scored(clip, electrons_per_adu=0.5)
    assert (with_maps.jaccard > 0.96, with_maps.coverage > 0.92) == (True, True), str(with_maps)
    errors_nm = [np.nanmedian(np.abs(np.concatenate(each.errors_nm))) for each in (with_maps, without)]
    assert errors_nm[0] < 0.95 * errors_nm[1]


@pytest.mark.parametrize("shape", [(12, 12), (13, 47), (61, 14)])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
def test_small_and_odd_frames_with_bad_pixels_give_finite_tables(shape, dtype):
    clip = blinking_movie(background("fibres haze") / 8, np.random.default_rng(9), 8, count=30, photons=500)
    frames = clip.frames[:, : shape[0], : shape[1]].clip(0, 255).astype(dtype)
    frames[3], frames[5, 6, 6] = 0, np.nan if dtype == "float32" else 255
    table = np.concatenate(evaluation.localise(MoleculeSettings(), frames))
    assert np.isfinite(table["position_um"] + table["error_um"]).all()
    assert ((table["position_um"] > -0.3) & (table["position_um"] < 0.1 * np.array(shape[::-1]) + 0.3)).all()


def test_a_looped_replay_adds_nothing_to_the_live_picture():
    clip = blinking_movie(FLAT[:48, :48], np.random.default_rng(10), 20, count=3)
    analyzer = MoleculeAnalyzer(MoleculeSettings(), Sensor("replay", 48, 48, "uint16", 0.1, 50.0, 0.01))
    frames = [Frame(clip.frames[number % 20], Stamps(number, 0)) for number in range(60)]
    found = [
        len(analyzer.analyse(frame, LiveSettings(0.1, 0.1, None, 100, None)).tables["molecules"]) for frame in frames
    ]
    assert (analyzer.about["molecules"], sum(found) > 170) == (sum(found[:20]), True)
