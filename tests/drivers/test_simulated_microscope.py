"""The realistic rig's optics and open sample against closed forms."""

import numpy as np
import pytest
from scipy.special import j1

from rtcontrol.storage.toml import read_toml
from rtcontrol_drivers.simulated import diffraction, microscope
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World

DARK = np.zeros((0, 3))
PIXEL_UM = 0.0533


def world(**settings):
    still = {"seed": 1, "width_px": 128, "height_px": 128, "swimmers": 0, "tracers": 0, "diffusion_um2_s": 0}
    return World(SimulatedSettings(**still | {"microscope": {}} | settings))


def photons(rig, count=1):
    frames = np.array([rig.expose(rig.time_s + 0.005).astype(float) for _ in range(count)])
    return (frames - microscope.OFFSET_COUNTS) / microscope.COUNTS_PER_PHOTON


def test_the_variance_of_a_pixel_is_its_photons_plus_the_read_noise():
    frames = photons(world(swimmers=1, snr=50, microscope={"field_stop_um": 8}), 200)
    mean, variance = frames.mean(axis=0), frames.var(axis=0, ddof=1)
    for low, high in ((-1, 1), (20, 30), (100, 400)):
        chosen = (low < mean) & (mean < high)
        assert variance[chosen].mean() == pytest.approx(mean[chosen].mean() + 1.6**2, rel=0.03)


def test_the_field_stop_passes_a_disc_and_hides_the_rest():
    rig = world(tracers=1, microscope={"field_stop_um": 5, "background_photons": 100})
    rig.sample.positions_um[:] = 0.8
    mean = photons(rig, 50).mean(axis=0)
    assert (mean > 50).sum() == pytest.approx(np.pi * (2.5 / PIXEL_UM) ** 2, rel=0.01)
    assert np.abs(mean[:25, :25]).max() < 1.5
    assert not rig.truth()["particles"][0]["in_view"]


def test_a_point_in_focus_is_an_airy_pattern():
    x = 2 * np.pi * 0.9 * np.outer(1 / np.array(diffraction.WAVELENGTHS_UM), diffraction.DISTANCES_UM + 1e-9)
    airy = (np.pi * 0.9**2 / np.square(diffraction.WAVELENGTHS_UM)) @ (2 * j1(x) / x) ** 2 / len(x)
    np.testing.assert_allclose(diffraction.sphere_images(0, False, 0.9)[0], airy, atol=0.02 * airy[0])


def test_defocus_dims_a_point_as_sinc_squared_and_loses_no_light():
    images = diffraction.sphere_images(0, False, 0.5)
    waves = np.outer(1 / np.array(diffraction.WAVELENGTHS_UM), diffraction.DEFOCI_UM * (1.33 - np.sqrt(1.33**2 - 0.25)))
    on_axis = np.average(np.sinc(waves) ** 2, axis=0, weights=np.array(diffraction.WAVELENGTHS_UM) ** -2)
    np.testing.assert_allclose(images[:, 0] / images[0, 0], on_axis, atol=0.02)
    # The Airy pattern's tail beyond 4 µm holds 3%.
    np.testing.assert_allclose(images @ diffraction.DISTANCES_UM * 2 * np.pi * diffraction.RADIAL_STEP_UM, 1, atol=0.04)


def test_a_swimmer_is_a_thin_ring_of_the_stated_snr_around_its_true_place():
    rig = world(swimmers=1, snr=100)
    rig.sample.positions_um[:] = np.array([60.3, 66.8]) * PIXEL_UM
    light, (y, x) = photons(rig, 100).mean(axis=0) - 25, np.indices((128, 128))
    assert light.max() / np.sqrt(25 + 1.6**2) == pytest.approx(100, rel=0.03)
    assert [np.average(each, weights=light) for each in (x, y)] == pytest.approx([60.3, 66.8], abs=0.03)
    rim_um = np.hypot(x - 60.3, y - 66.8)[light > light.max() / 2] * PIXEL_UM
    assert rim_um.mean() == pytest.approx(1.09, rel=0.05)
    assert np.ptp(rim_um) / 2.355 / 1.09 == pytest.approx(0.13, abs=0.02)


def test_a_janus_particle_is_brightest_towards_its_cap():
    rig = world(janus=1, snr=100)
    rig.sample.positions_um[:] = 64 * PIXEL_UM
    y, x = np.indices((128, 128)) - 64
    moment = ((photons(rig, 10).mean(axis=0) - 25) * (x + 1j * y)).sum()
    assert np.angle(moment * np.exp(-1j * rig.sample.angles[0])) == pytest.approx(0, abs=0.05)


def test_a_tracer_that_rises_fades_out_of_view_and_returns_on_a_new_visit():
    rig, seen = world(tracers=1, film_um=3, snr=100), []
    for defocus_um in (0, 1.4, 0):
        rig.sample.heights_um[:] = microscope.FOCUS_UM + defocus_um
        peak, (particle,) = photons(rig, 20).mean(axis=0).max() - 25, rig.truth()["particles"]
        seen.append((peak > 0.25 * 100 * np.sqrt(25 + 1.6**2), particle["in_view"], particle["visit"]))
    assert seen == [(True, True, 1), (False, False, 1), (True, True, 2)]


def test_swimmers_sediment_by_the_boltzmann_distribution_and_tracers_fill_the_film():
    sample = World(SimulatedSettings(seed=1, swimmers=15, tracers=40, film_um=4)).sample
    gaps_um = []
    for _ in range(200):
        sample.advance(0.05, DARK)
        gaps_um.append(sample.heights_um - sample.radii_um)
    weight_n = 510 * 9.81 * 4 / 3 * np.pi * 1.09e-6**3
    assert np.mean(gaps_um, axis=0)[:15].mean() == pytest.approx(4.1e-21 / weight_n * 1e6, rel=0.2)
    assert np.mean(gaps_um, axis=0)[15:].mean() == pytest.approx(3.5 / 2, rel=0.2)


def test_particles_arrive_at_the_rate_of_density_times_flux():
    rig = world(width_px=256, height_px=256, tracers=200, walls=False, drift_um_s=(20, 0), microscope=None)
    before = sum(each["visit"] for each in rig.truth()["particles"])
    side_um = 255 * PIXEL_UM
    photons(rig, 400)
    arrivals = sum(each["visit"] for each in rig.truth()["particles"]) - before
    assert arrivals == pytest.approx(200 / (side_um + 6) ** 2 * (side_um - 0.5) * 20 * 2, rel=0.12)


def test_the_realistic_rig_repeats_with_its_seed_and_shows_enough_swimmers_of_mixed_size(root):
    table = read_toml(root / "deploy/rigs/realistic.toml")["camera"]
    del table["type"]
    settings = SimulatedSettings(seed=2, **table)
    first, second = World(settings), World(settings)
    np.testing.assert_array_equal(photons(first, 3), photons(second, 3))
    assert 9 < first.in_view()[: settings.swimmers].sum() < settings.swimmers
    assert np.log(first.sample.radii_um[: settings.swimmers]).std() == pytest.approx(settings.size_spread, rel=0.35)


def test_a_film_too_thin_for_the_swimmers_is_refused():
    with pytest.raises(ValueError, match="film_um must be more than"):
        world(film_um=2.2, size_spread=0.1)
