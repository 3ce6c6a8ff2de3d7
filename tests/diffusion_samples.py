"""Clips of spots with any motion and any blinking, drawn independently of the product's simulators."""

import io

import av
import numpy as np
from scipy.signal import lfilter


def brownian(rng, frames, count, diffusion):
    """Displacements (frames, count, 2). `diffusion` is in px² a frame, for all spots or for each."""
    return np.cumsum(rng.normal(0, 1, (frames, count, 2)) * np.sqrt(2 * np.reshape(diffusion, (-1, 1))), axis=0)


def relaxing(rng, frames, count, spread, time):
    """An Ornstein–Uhlenbeck process. As a position, it is a trap with D = spread² / time."""
    memory = np.exp(-1 / time)
    kicks = rng.normal(0, spread, (frames, count, 2))
    kicks[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], kicks, axis=0)


def trapped(rng, frames, count, diffusion, time):
    return relaxing(rng, frames, count, np.sqrt(diffusion * time), time)


def swimming(rng, frames, count, speed):
    angles = rng.uniform(0, 7, count) + np.cumsum(rng.normal(0, 0.15, (frames, count)), axis=0)
    return np.cumsum(speed * np.dstack([np.cos(angles), np.sin(angles)]), axis=0)


def blinking(rng, frames, count, on_frames, off_frames):
    """Brightness (frames, count)."""
    states = [rng.random(count) < on_frames / (on_frames + off_frames)]
    for _ in range(frames - 1):
        states.append(states[-1] ^ (rng.random(count) < np.where(states[-1], 1 / on_frames, 1 / off_frames)))
    return np.array(states, float)


def draw(rng, moves, side=160, width=2.0, brightness=1.0, halo=False, noise=2.0, aspect=1.0):
    """8-bit frames of Gaussian spots, whose σ is `width`. With `halo`, each has a dark ring, as in bright field."""
    count = moves.shape[1]
    margin = side / 5 if count < 30 else -side / 20
    places, width = rng.uniform(margin, side - margin, (count, 2)) + moves, np.reshape(width, (-1, 1))
    axes = aspect * np.arange(round(side / aspect)), np.arange(side)
    heights = np.broadcast_to(brightness, moves.shape[:2])[..., None]
    light = 70.0
    for peak, size in ((150, width), (-60, 1.6 * width)) if halo else ((90, width),):
        x, y = (np.exp(-(((axes[n] - places[..., n, None]) / size) ** 2) / 2).astype(np.float32) for n in (0, 1))
        light = light + peak * (y * heights).astype(np.float32).transpose(0, 2, 1) @ x
    return np.clip(np.rint(light + noise * rng.standard_normal(light.shape, np.float32)), 0, 255).astype(np.uint8)


def compressed(frames, quality=23):
    """The frames after H.264 compression."""
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("h264", 30, {"crf": str(quality), "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(file.getvalue()), "r") as container:
        return np.array([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
