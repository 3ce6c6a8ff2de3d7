"""A realistic darkfield microscope. It shares no code with the detector's fits or training."""

import math
from collections.abc import Sequence

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled
from rtcontrol.physics.profiles import JANUS, SPOT
from rtcontrol_drivers.simulated.diffraction import DEFOCUS_STEP_UM, DISTANCES_UM, RADIAL_STEP_UM, sphere_images
from rtcontrol_drivers.simulated.optics import BEAM_WIDTH_UM
from rtcontrol_drivers.simulated.sample import Sample
from rtcontrol_drivers.simulated.settings import SWIMMER_RADIUS_UM, MicroscopeSettings, SimulatedSettings

OFFSET_COUNTS, COUNTS_PER_PHOTON, READ_NOISE_PHOTONS = 100.0, 2.2, 1.6  # an sCMOS camera
FOCUS_UM = SWIMMER_RADIUS_UM + 0.15  # above the glass: the mean height of a swimmer's centre
_STOP_EDGE_UM = 0.2  # the blur of the field stop's edge
_CUT_OFF = 0.02  # of a particle's in-focus peak; fainter pixels are not drawn
_MIN_SHARP_PEAK = 0.25  # of that peak; a particle dimmed more by defocus is out of view
_HARMONICS = np.arange(1, 4)  # of the brightness along a ring
_SPARE_NOISE = 1 << 22


class Microscope:
    def __init__(
        self, settings: SimulatedSettings, optics: MicroscopeSettings, sample: Sample, rng: np.random.Generator
    ) -> None:
        self._settings, self._optics, self._sample, self._rng = settings, optics, sample, rng
        size_px, count = (settings.height_px, settings.width_px), len(sample.kinds)
        self._middle_um = (np.array(size_px[::-1]) - 1) * settings.pixel_size_um / 2
        self._noise_photons = math.sqrt(optics.background_photons + READ_NOISE_PHOTONS**2)
        self._images, self._image_of = _images(sample.radii_um, sample.kinds != SPOT, optics.numerical_aperture)
        sharp_planes = (self._images.max(axis=2) > _MIN_SHARP_PEAK).sum(axis=1)
        self._sharp_to_um = DEFOCUS_STEP_UM * (sharp_planes - 0.5)[self._image_of]
        self._peaks = settings.snr * self._noise_photons * rng.lognormal(0, optics.brightness_spread, count)
        # An uneven coating that rotates with the particle. A Janus cap gives 1 + cos φ, so its peak is halved.
        amplitude = optics.unevenness / math.sqrt(len(_HARMONICS))
        self._patches = rng.normal(0, amplitude, (count, len(_HARMONICS), 2)) @ np.array([1, 1j])
        self._patches[sample.kinds == SPOT] = 0
        self._patches[sample.kinds == JANUS, 0] = 1
        self._peaks[sample.kinds == JANUS] /= 2
        self._beam_image = _cropped(np.exp(-0.5 * (DISTANCES_UM / BEAM_WIDTH_UM) ** 2))[None, None]
        self._illumination = self._illumination_profile(size_px)
        self._background = np.full(size_px, optics.background_photons, np.float32)
        self._add_dirt()
        self._light, self._pixels = self._background.copy(), np.zeros(size_px, np.uint16)
        # New random numbers would cost as much as detection, so each frame takes a random slice of a pool.
        self._noise = rng.standard_normal(_SPARE_NOISE + self._light.size, np.float32)

    def render(self, subframes: Sequence[tuple[Array, Array]], foci: Array, brightness: float) -> Array:
        """See `Darkfield.render`."""
        sample = self._sample
        for positions_um, angles in subframes:
            places = np.column_stack([positions_um, self._defocus_um(positions_um, sample.heights_um)])
            patches = self._patches * np.exp(-1j * angles[:, None] * _HARMONICS)
            self._add(self._light, self._images, self._image_of, places, self._peaks / len(subframes), patches)
        if self._settings.leak_snr_per_mw and len(foci):
            peaks = self._settings.leak_snr_per_mw * self._noise_photons * foci[:, 2]
            self._add(self._light, self._beam_image, np.zeros(len(foci), int), foci * (1, 1, 0), peaks)
        noise = self._noise[self._rng.integers(_SPARE_NOISE) :]
        flat = (each.ravel() for each in (self._light, self._background, self._illumination, self._pixels))
        _read_out(np.float32(brightness), noise, *flat)
        return self._pixels

    def in_view(self) -> Array:
        """Whether each particle lies wholly within the field stop, and near enough to the focus."""
        sample = self._sample
        reach_um = np.hypot(*(sample.positions_um - self._middle_um).T) + sample.radii_um
        sharp = np.abs(self._defocus_um(sample.positions_um, sample.heights_um)) < self._sharp_to_um
        return np.asarray(sharp & (2 * reach_um < (self._optics.field_stop_um or math.inf)))

    def _defocus_um(self, positions_um: Array, heights_um: Array) -> Array:
        tilted_um = (positions_um[:, 0] - self._middle_um[0]) * math.tan(math.radians(self._optics.tilt_deg))
        return np.asarray(tilted_um + (heights_um - FOCUS_UM if self._settings.film_um else 0))

    def _illumination_profile(self, size_px: tuple[int, int]) -> Array:
        """The illumination at each pixel, relative to the centre."""
        y_um, x_um = np.indices(size_px) * self._settings.pixel_size_um - self._middle_um[::-1, None, None]
        distance_um = np.hypot(x_um, y_um)
        share = (1 - self._optics.vignetting) ** (distance_um / distance_um.max()) ** 2
        if self._optics.field_stop_um:
            share *= (1 - np.tanh((distance_um - self._optics.field_stop_um / 2) / _STOP_EDGE_UM)) / 2
        return np.asarray(share, np.float32)

    def _add_dirt(self) -> None:
        """Clumps of up to four grains, on the glass below or above, and so out of focus in a film."""
        rng, clumps = self._rng, self._optics.dirt
        clump = np.repeat(np.arange(clumps), rng.integers(1, 5, clumps))
        positions_um = rng.uniform(0, 2 * self._middle_um, (clumps, 2))[clump] + rng.normal(0, 0.3, (len(clump), 2))
        radii_um = rng.uniform(0.1, 0.5, len(clump))
        heights_um = np.where(rng.random(clumps)[clump] < 0.7, radii_um, (self._settings.film_um or 0) - radii_um)
        images, image_of = _images(radii_um, np.zeros(len(clump), bool), self._optics.numerical_aperture)
        places = np.column_stack([positions_um, self._defocus_um(positions_um, heights_um)])
        peaks = self._settings.snr * self._noise_photons * rng.lognormal(0, 0.8, len(clump))
        self._add(self._background, images, image_of, places, peaks)

    def _add(
        self, light: Array, images: Array, image_of: Array, places_um: Array, peaks: Array, patches: Array | None = None
    ) -> None:
        patches = np.zeros((len(peaks), len(_HARMONICS)), complex) if patches is None else patches
        _draw(light, images, image_of, places_um, peaks, patches, self._settings.pixel_size_um)


def _images(radii_um: Array, coated: Array, aperture: float) -> tuple[Array, Array]:
    """`sphere_images` with a peak of 1, one per radius (rounded to 10 nm) and coating, and each sphere's index."""
    kinds, image_of = np.unique(np.column_stack([radii_um.round(2), coated]), axis=0, return_inverse=True)
    images = [_cropped(sphere_images(radius_um, bool(coat), aperture)) for radius_um, coat in kinds]
    return np.array(images) if images else np.zeros((0, 1, 1), np.float32), image_of.ravel()


def _cropped(image: Array) -> Array:
    """Subtract the cut-off level, so that the image ends without a step."""
    return np.asarray(np.maximum(image / image.max() - _CUT_OFF, 0) / (1 - _CUT_OFF), np.float32)


@compiled
def _draw(
    light: Array, images: Array, image_of: Array, places_um: Array, peaks: Array, patches: Array, pixel_um: float
) -> None:
    """Add each sphere's image, times 1 + Re Σ patches[m] exp(i m φ). `places_um` has rows of x, y and defocus."""
    (height, width), steps = light.shape, np.float32(pixel_um / RADIAL_STEP_UM)
    indices, gains = np.empty(width, np.uint32), np.empty(width, np.float32)
    for n in range(len(peaks)):
        image = images[image_of[n]]
        plane = min(abs(places_um[n, 2]) / DEFOCUS_STEP_UM, len(image) - 1)
        below, above = image[int(plane)], image[min(int(plane) + 1, len(image) - 1)]
        profile = np.float32(peaks[n]) * (below + np.float32(plane % 1) * (above - below))
        end = len(profile) - 1
        while end > 0 and profile[end - 1] == 0:
            end -= 1
        x, y, reach = places_um[n, 0] / pixel_um, places_um[n, 1] / pixel_um, end / steps
        # Within the rim, the pattern fades towards the centre, as the blur would make it.
        rim, last = np.float32(max(image[0].argmax() / steps, 1)), np.float32(end)
        a, b, c = np.complex64(patches[n, 0]), np.complex64(patches[n, 1]), np.complex64(patches[n, 2])
        for row in range(max(math.ceil(y - reach), 0), min(math.ceil(y + reach), height)):
            half = math.sqrt(max(reach**2 - (row - y) ** 2, 0))
            left, right = max(math.ceil(x - half), 0), min(math.ceil(x + half), width)
            first, dy, line = np.float32(left - x), np.float32(row - y), light[row, left : max(left, right)]
            for i in range(len(line)):  # separate from the look-ups, so that it vectorises
                dx = first + np.float32(np.int32(i))
                distance = np.sqrt(dx * dx + dy * dy)
                scale = np.float32(1) / max(distance, rim)
                turn = np.complex64(complex(dx * scale, dy * scale))
                gains[i] = max(np.float32(1) + (turn * (a + turn * (b + turn * c))).real, np.float32(0))
                indices[i] = np.int32(min(distance * steps + np.float32(0.5), last))
            for i in range(len(line)):
                line[i] += gains[i] * profile[indices[i]]


@compiled
def _read_out(
    brightness: np.float32, noise: Array, light: Array, background: Array, illumination: Array, pixels: Array
) -> None:
    """Digitise the light, and reset it to the background. At tens of photons, shot noise is nearly Gaussian."""
    for i in range(len(pixels)):
        photons = brightness * illumination[i] * light[i]
        photons += noise[i] * np.sqrt(photons + np.float32(READ_NOISE_PHOTONS**2))
        counts = np.float32(OFFSET_COUNTS + 0.5) + np.float32(COUNTS_PER_PHOTON) * photons
        pixels[i] = np.int32(min(counts, np.float32(65535)))
        light[i] = background[i]
