"""The built-in interaction rules. A lab's own are written in just the same way."""

from typing import Annotated

import numpy as np
from pydantic import Field

from rtcontrol.interfaces.arrays import Array
from rtcontrol.policies.steer.swarm import HISTORY_S, Swarm, unit_vectors

NonNegative = Annotated[float, Field(ge=0, le=1e6)]
Positive = Annotated[float, Field(gt=0, le=1e6)]


def vicsek(
    swarm: Swarm,
    speed_um_s: NonNegative = 2.0,
    radius_um: NonNegative = 8.0,
    noise: Annotated[float, Field(ge=0, le=1)] = 0.1,
    interval_s: Positive = 0.2,
) -> Array:
    """Take the mean heading of all within the radius, plus up to ± noise × π, once every interval (Vicsek 1995)."""
    headings = swarm.headings_rad
    if swarm.time_s - swarm.memory.setdefault("aligned_s", 0.0) >= interval_s:
        swarm.memory["aligned_s"] = swarm.time_s
        # A particle just reflected by the wall outweighs the rest. Otherwise the flock would press it against the wall.
        reflected = swarm.state("reflected")
        votes = unit_vectors(headings) * (1 + len(swarm) * reflected[:, None])
        mean, reflected[:] = (np.linalg.norm(swarm.offsets_um(), axis=2) <= radius_um) @ votes, 0
        headings[:] = np.arctan2(mean[:, 1], mean[:, 0]) + noise * swarm.rng.uniform(-np.pi, np.pi, len(swarm))
    return speed_um_s * unit_vectors(headings)


def visual_perception(
    swarm: Swarm,
    speed_um_s: NonNegative = 2.0,
    half_angle_deg: Annotated[float, Field(gt=0, le=180)] = 45.0,
    threshold_per_um: NonNegative = 0.05,
    turning_rad2_s: NonNegative = 0.5,
) -> Array:
    """Swim only while Σ 1/2πr, over the particles in a cone ahead, passes the threshold (Lavergne 2019)."""
    facing, offsets = _diffuse_headings(swarm, turning_rad2_s), swarm.offsets_um()
    distances = _pair_distances(offsets)
    in_sight = np.einsum("ijk,ik->ij", offsets, facing) / distances >= np.cos(np.radians(half_angle_deg))
    perception = (in_sight / (2 * np.pi * distances)).sum(axis=1)
    return np.asarray(speed_um_s * facing * (perception > threshold_per_um)[:, None])


def quorum_sensing(
    swarm: Swarm,
    speed_um_s: NonNegative = 2.0,
    range_um: Positive = 10.0,
    threshold: NonNegative = 1.0,
    turning_rad2_s: NonNegative = 0.5,
) -> Array:
    """Stop while the others' signal, Σ (diameter / r) exp(−r / range), is above the threshold (Bäuerle 2018)."""
    distances = _pair_distances(swarm.offsets_um())
    signal = (2 * swarm.radii_um / distances * np.exp(-distances / range_um)).sum(axis=1)
    return np.asarray(speed_um_s * _diffuse_headings(swarm, turning_rad2_s) * (signal <= threshold)[:, None])


def delayed_attraction(
    swarm: Swarm,
    speed_um_s: NonNegative = 2.0,
    delay_s: Annotated[float, Field(ge=0, le=HISTORY_S)] = 1.5,
    core_um: NonNegative = 2.2,
    center_um: tuple[float, float] | None = None,
) -> Array:
    """Aim at the centre from where the particle was a delay ago. It orbits once speed × delay > core (Wang 2023)."""
    centre = np.array(center_um or np.array(swarm.field_um) / 2)
    velocities = speed_um_s * _unit(centre - swarm.past_positions_um(delay_s))
    # The core acts as a fixed particle: at contact it cancels the inward part of the velocity.
    outward = _unit(swarm.positions_um - centre)
    gap_um = np.linalg.norm(swarm.positions_um - centre, axis=1) - core_um
    slowest = np.minimum(-gap_um / max(0.1, 3 * swarm.step_s), speed_um_s)
    return np.asarray(velocities + outward * np.maximum(slowest - (velocities * outward).sum(axis=1), 0)[:, None])


def _diffuse_headings(swarm: Swarm, turning_rad2_s: float) -> Array:
    """Rotational diffusion of the virtual headings."""
    headings = swarm.headings_rad
    headings += swarm.rng.normal(0, np.sqrt(2 * turning_rad2_s * swarm.step_s), len(swarm))
    return unit_vectors(headings)


def _pair_distances(offsets: Array) -> Array:
    """Distances (n, n), with each particle infinitely far from itself."""
    distances: Array = np.maximum(np.linalg.norm(offsets, axis=2), 1e-6)
    np.fill_diagonal(distances, np.inf)
    return distances


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12))
