"""The model card of a DPD network, and the preprocessing of its input for training and inference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array

TASK = "diffusion"
BINNING = 2

_BACKGROUND_PX = 2.5  # binned pixels; wider features are background
_NOISE_SIGMAS, _MIN_RELATIVE = 3.0, 0.02  # thresholds, relative to the noise and to the brightest pixel
_MEAN_INPUT = 0.1
_EMPTY = 0.1  # a crop is empty below this fraction of the mean crop's intensity


@dataclass(frozen=True)
class DpdSpec:
    crop_px: int
    stack: int  # frames
    averaged: bool  # DPD-v1: the network sees only the stack's mean
    diffusion_px2: tuple[float, float]  # the training range, in px² per frame
    fastest_px: float  # the fastest flow in training, in px per frame

    def predict(self, run: Callable[[Array], Array], frames: Sequence[Array]) -> float:
        """The network's mean D over crops and stacks, or NaN without beads. An overlapping last stack counts less."""
        total = weights = 0.0
        for start in range(0, len(frames) if len(frames) >= self.stack else 0, self.stack):
            end = min(start + self.stack, len(frames))
            for crop, light in zip(*self.crops(frames[end - self.stack : end]), strict=True):
                if weight := float(light) * (end - start):
                    total, weights = total + weight * run(crop[None]).item(), weights + weight
        return total / weights if weights else math.nan

    def crops(self, stack: Sequence[Array]) -> tuple[Array, Array]:
        """Cut a stack of frames into inputs (crops, channels, side, side), and give the weight of each.

        Every crop is scaled to the same sum. The network's average over a crop is then an average over its beads,
        however many and bright they are. A crop without beads has weight zero.
        """
        side = self.crop_px // BINNING
        beads = np.stack([_beads(frame) for frame in stack])
        beads = beads.mean(axis=0, keepdims=True) if self.averaged else beads
        down, across = (size // side for size in beads.shape[1:])
        top, left = (size % side // 2 for size in beads.shape[1:])
        tiles = beads[:, top : top + down * side, left : left + across * side].reshape(-1, down, side, across, side)
        crops = tiles.transpose(1, 3, 0, 2, 4).reshape(down * across, -1, side, side)
        light = crops.mean(axis=(1, 2, 3))
        weights = np.where(light > _EMPTY * light.mean(), light, 0)
        scales = np.divide(_MEAN_INPUT, light, out=np.zeros_like(light), where=weights > 0)
        return crops * scales[:, None, None, None], weights


def _beads(frame: Array) -> Array:
    """The signal above background and noise. The square root gives dim beads nearly the weight of bright ones."""
    binned = cv2.pyrDown(np.asarray(frame, np.float32))
    detail = binned - cv2.GaussianBlur(binned, (0, 0), _BACKGROUND_PX)
    noise = 1.48 * float(np.median(np.abs(detail[::3, ::3])))
    cut = max(_NOISE_SIGMAS * noise, _MIN_RELATIVE * float(detail.max()))
    return np.asarray(np.sqrt(np.maximum(detail, cut)) - np.sqrt(np.float32(cut)), np.float32)
