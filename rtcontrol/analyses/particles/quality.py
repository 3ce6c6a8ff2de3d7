"""Warn when a video's tracks are unreliable."""

from rtcontrol.analyses.particles.linking import Links
from rtcontrol.analyses.particles.track_table import SHORT
from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.videos.repeats import RepeatDetector

_AMBIGUOUS = 0.02  # fraction of the links


class QualityCheck:
    def __init__(self) -> None:
        self._links = self._ambiguous = 0
        self._repeats = RepeatDetector()

    def add(self, frame: Array, links: Links, counted: Array) -> None:
        linked = (links.ages > 1) & counted
        self._links += int(linked.sum())
        self._ambiguous += int((links.ambiguous & linked).sum())
        self._repeats.add(frame)

    def warnings(self, lengths: Array) -> list[str]:
        """The warnings for this video. `lengths` has the length of each track."""
        messages, repeats = [], self._repeats.repeats()
        if self._ambiguous > _AMBIGUOUS * self._links:
            messages.append(
                f"{self._ambiguous / self._links:.0%} of the links are ambiguous, so tracks may swap particles. The "
                "particles move too far for their spacing: film faster, or dilute the sample."
            )
        if len(repeats) > 2 * SHORT and (short := lengths[lengths < SHORT].sum()) > lengths.sum() / 2:
            messages.append(
                f"Most tracks are short: {short / lengths.sum():.0%} of the detections are in tracks of under {SHORT} "
                "frames. The particles may blink, move too far between frames, or be noise. Look at --overlay."
            )
        if repeats.any():
            messages.append(
                f"{repeats.sum()} of {len(repeats)} frames repeat the frame before, as in a screen recording or a film "
                "whose rate was converted. Their steps are zero, so speeds and diffusion will be wrong."
            )
        return messages
