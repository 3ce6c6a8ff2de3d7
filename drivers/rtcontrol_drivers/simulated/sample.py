"""The particles in their chamber: Brownian motion, collisions, and swimming away from the light."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles
from rtcontrol.physics.compiled import compiled
from rtcontrol.physics.thermophoresis import relative_speed
from rtcontrol_drivers.simulated.optics import BEAM_WIDTH_UM
from rtcontrol_drivers.simulated.settings import (
    JANUS_RADIUS_UM,
    SIZE_LIMIT,
    SWIMMER_RADIUS_UM,
    TRACER_RADIUS_UM,
    SimulatedSettings,
)

# At full power (40 µm/s) a swimmer moves 10 nm per step, 1/30 of the beam width.
_MAX_STEP_S = 0.25e-3
_RANGE_UM, _RANGE_POINTS = 3.0, 601  # the table of speed against offset
_NEAR_UM = 1.5  # the neighbour list's skin; rebuilt when a particle has moved a third of it
_JANUS_SPEED = 0.5  # with the focus on its centre, relative to a swimmer's top speed
_MARGIN_UM = 3.0  # a sample without walls extends this far beyond the field: more than a particle's image
_EXCESS_KG_M3 = (510.0, 2500.0, 50.0)  # over water's density: melamine, gold-capped polystyrene, polystyrene
_THERMAL_J = 4.1e-21
_Arrays = tuple[Array, ...]
_Chamber = tuple[Array, bool, float, float, tuple[float, float]]


class Sample:
    """Without walls the boundaries are periodic, so the particle count is constant."""

    def __init__(self, settings: SimulatedSettings, rng: np.random.Generator) -> None:
        counts = (settings.swimmers, settings.janus, settings.tracers)
        self.kinds = np.repeat([profiles.RING, profiles.JANUS, profiles.SPOT], counts)
        self.radii_um = np.repeat([SWIMMER_RADIUS_UM, JANUS_RADIUS_UM, TRACER_RADIUS_UM], counts)
        (extra,) = rng.spawn(1)  # sizes and heights must not shift the other random draws
        self.radii_um *= np.exp(settings.size_spread * extra.normal(size=sum(counts)).clip(-SIZE_LIMIT, SIZE_LIMIT))
        self._field_um = (np.array([settings.width_px, settings.height_px]) - 1) * settings.pixel_size_um
        margin_um = 0.0 if settings.walls else _MARGIN_UM
        self.positions_um = _random_positions(rng, self.radii_um, self._field_um + 2 * margin_um) - margin_um
        # In equilibrium, the gap below a particle is distributed as exp(−gap × weight / kT).
        weights_n = np.repeat(_EXCESS_KG_M3, counts) * 9.81 * 4 / 3 * np.pi * (1e-6 * self.radii_um) ** 3
        self._scale_heights_um = 1e6 * _THERMAL_J / weights_n
        self.heights_um = np.zeros(len(self.kinds))  # of the centres above the glass, if there is a film
        if settings.film_um:
            gaps_um = extra.exponential(self._scale_heights_um) % (settings.film_um - 2 * self.radii_um)
            self.heights_um = self.radii_um + gaps_um
        self.angles = rng.uniform(-np.pi, np.pi, len(self.kinds))  # towards a Janus particle's bright cap
        self.speeds = settings.speed_um_s_per_mw * np.repeat([1.0, _JANUS_SPEED, 0.0], counts)
        self.speeds *= np.exp(rng.normal(0, settings.speed_spread, len(self.kinds)))
        # Stokes drag grows with the radius. A particle stuck to the glass has zero mobility.
        self._mobility = SWIMMER_RADIUS_UM / self.radii_um
        self._mobility[: min(settings.stuck, settings.swimmers)] = 0
        offsets = np.linspace(0, _RANGE_UM, _RANGE_POINTS)
        self._response = relative_speed(offsets, SWIMMER_RADIUS_UM, BEAM_WIDTH_UM)
        if settings.best_offset is not None:
            squeeze = offsets[self._response.argmax()] / (settings.best_offset * SWIMMER_RADIUS_UM)
            self._response = np.interp(offsets * squeeze, offsets, self._response)
        self._settings, self._rng = settings, rng

    def in_frame(self) -> Array:
        """Whether each particle is entirely within the camera's field."""
        radii = self.radii_um[:, None]
        return np.asarray(((self.positions_um >= radii) & (self.positions_um <= self._field_um - radii)).all(axis=1))

    def advance(self, duration_s: float, foci: Array) -> None:
        """Advance under constant light. `foci` has rows of x and y in µm and power in mW."""
        steps, settings, count = max(1, math.ceil(duration_s / _MAX_STEP_S)), self._settings, len(self.kinds)
        noises = self._rng.standard_normal((steps, count, 4 if settings.film_um else 3))
        state = self.positions_um, self.heights_um, self.angles
        properties = self.kinds, self.radii_um, self.speeds, self._mobility, self._scale_heights_um, self._response
        chamber = self._field_um, settings.walls, settings.film_um or 0.0, settings.diffusion_um2_s, settings.drift_um_s
        _move(state, properties, chamber, noises, duration_s / steps, foci)
        if not self._settings.walls:
            self.positions_um[:] = (self.positions_um + _MARGIN_UM) % (self._field_um + 2 * _MARGIN_UM) - _MARGIN_UM


def _random_positions(rng: np.random.Generator, radii: Array, walls: Array) -> Array:
    positions = np.zeros((len(radii), 2))
    for n, radius in enumerate(radii):
        positions[n] = rng.uniform(radius, walls - radius)
        while (np.hypot(*(positions[:n] - positions[n]).T) < radii[:n] + radius).any():
            positions[n] = rng.uniform(radius, walls - radius)
    return positions


@compiled
def _move(state: _Arrays, properties: _Arrays, chamber: _Chamber, noises: Array, step_s: float, foci: Array) -> None:
    positions, heights, angles = state
    kinds, radii, speeds, mobility, scale_heights, response = properties
    field, walls, film, diffusion, drift = chamber
    pairs, listed_at = _near_pairs(positions, radii), positions.copy()
    for noise in noises:
        moved_um2 = 0.0
        for n in range(len(positions)):
            vx, vy = drift
            if mobility[n] > 0 and speeds[n] > 0:
                for focus in foci:
                    dx, dy = positions[n, 0] - focus[0], positions[n, 1] - focus[1]
                    if dx * dx + dy * dy >= 0.99 * _RANGE_UM**2:
                        continue
                    offset = math.sqrt(dx * dx + dy * dy) + 1e-9
                    if kinds[n] == profiles.JANUS:
                        # Wherever the light falls, only the cap gets hot, so it swims with its cap behind.
                        heating = math.exp(-(offset**2) / (2 * BEAM_WIDTH_UM**2 + radii[n] ** 2 / 2))
                        speed = speeds[n] * focus[2] * heating
                        vx, vy = vx - speed * math.cos(angles[n]), vy - speed * math.sin(angles[n])
                    else:
                        # The response scales with the radius, of which the mobility is the inverse.
                        at = min(offset * mobility[n] * (_RANGE_POINTS - 1) / _RANGE_UM, _RANGE_POINTS - 2)
                        below = int(at)
                        relative = response[below] + (at - below) * (response[below + 1] - response[below])
                        speed = speeds[n] * focus[2] * relative
                        vx, vy = vx + speed * dx / offset, vy + speed * dy / offset
            spread = math.sqrt(2 * diffusion * mobility[n] * step_s)
            positions[n, 0] += vx * step_s + spread * noise[n, 0]
            positions[n, 1] += vy * step_s + spread * noise[n, 1]
            angles[n] += spread * math.sqrt(0.75) / radii[n] * noise[n, 2]  # D_rot = 3D / 4R²
            if film:
                risen = heights[n] + spread * noise[n, 3] - diffusion * mobility[n] / scale_heights[n] * step_s
                floor, ceiling = radii[n], film - radii[n]
                heights[n] = ceiling - abs(ceiling - floor - abs(risen - floor))  # both surfaces reflect
            dx, dy = positions[n, 0] - listed_at[n, 0], positions[n, 1] - listed_at[n, 1]
            moved_um2 = max(moved_um2, dx * dx + dy * dy)
        if moved_um2 > (_NEAR_UM / 3) ** 2:
            pairs, listed_at = _near_pairs(positions, radii), positions.copy()
        _collide(positions, heights, radii, mobility, pairs)
        for n in range(len(positions) if walls else 0):
            for axis in range(2):
                positions[n, axis] = min(max(positions[n, axis], radii[n]), field[axis] - radii[n])


@compiled
def _near_pairs(positions: Array, radii: Array) -> list[tuple[int, int]]:
    pairs = []
    for n in range(len(positions)):
        for m in range(n):
            dx, dy = positions[n, 0] - positions[m, 0], positions[n, 1] - positions[m, 1]
            if dx * dx + dy * dy < (radii[n] + radii[m] + _NEAR_UM) ** 2:
                pairs.append((n, m))
    return pairs


@compiled
def _collide(positions: Array, heights: Array, radii: Array, mobility: Array, pairs: list[tuple[int, int]]) -> None:
    """Separate overlapping hard spheres, each in proportion to its mobility."""
    for n, m in pairs:
        dx, dy = positions[n, 0] - positions[m, 0], positions[n, 1] - positions[m, 1]
        contact, dz, squared = radii[n] + radii[m], heights[n] - heights[m], dx * dx + dy * dy
        if dz:
            squared += dz * dz
        if squared < contact * contact and mobility[n] + mobility[m] > 0:
            push = (contact / (math.sqrt(squared) + 1e-12) - 1) / (mobility[n] + mobility[m])
            positions[n, 0] += mobility[n] * push * dx
            positions[n, 1] += mobility[n] * push * dy
            positions[m, 0] -= mobility[m] * push * dx
            positions[m, 1] -= mobility[m] * push * dy
            heights[n] += mobility[n] * push * dz
            heights[m] -= mobility[m] * push * dz
