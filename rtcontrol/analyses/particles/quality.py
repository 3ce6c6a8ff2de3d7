"""Warn when a video's tracks are unreliable."""

from array import array

import numpy as np

from rtcontrol.analyses.particles.linking import Links
from rtcontrol.analyses.particles.track_table import SHORT
from rtcontrol.interfaces.arrays import Array

_AMBIGUOUS = 0.02  # fraction of the links
_SAMPLES = 64  # pixels along each side, by which frames are compared
_NEARLY_THE_SAME = 0.2  # fraction of the usual frame difference; with compression, a repeated frame is not exact


class QualityCheck:
    def __init__(self) -> None:
        self._links = self._ambiguous = 0
        self._changes, self._before = array("f"), np.zeros(0, np.float32)

    def add(self, frame: Array, links: Links, counted: Array) -> None:
        linked = (links.ages > 1) & counted
        self._links += int(linked.sum())
        self._ambiguous += int((links.ambiguous & linked).sum())
        rows, columns = (1 + side // (4 * _SAMPLES) for side in frame.shape)
        sample = np.nan_to_num(frame[::rows, ::columns].astype(np.float32), posinf=0, neginf=0)
        if self._before.size:
            self._changes.append(float(np.abs(sample - self._before).mean(dtype=float)))
        self._before = sample

    def warnings(self, lengths: Array) -> list[str]:
        """The warnings for this video. `lengths` has the length of each track."""
        messages, changes = [], np.array(self._changes)
        if self._ambiguous > _AMBIGUOUS * self._links:
            messages.append(
                f"{self._ambiguous / self._links:.0%} of the links are ambiguous, so tracks may swap particles. The "
                "particles move too far for their spacing: film faster, or dilute the sample."
            )
        if len(changes) >= 2 * SHORT and (short := lengths[lengths < SHORT].sum()) > lengths.sum() / 2:
            messages.append(
                f"Most tracks are short: {short / lengths.sum():.0%} of the detections are in tracks of under {SHORT} "
                "frames. The particles may blink, move too far between frames, or be noise. Look at --overlay."
            )
        if len(changes) and (repeats := int((changes <= _NEARLY_THE_SAME * np.percentile(changes, 90)).sum())):
            messages.append(
                f"{repeats} of {len(changes) + 1} frames repeat the frame before, as in a screen recording or a film "
                "whose rate was converted. Their steps are zero, so speeds and diffusion will be wrong."
            )
        return messages
