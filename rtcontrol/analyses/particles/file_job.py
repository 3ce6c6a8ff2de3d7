"""Track the particles in every frame of a video file, offline."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from rtcontrol.analyses.particles import overlay
from rtcontrol.analyses.particles import track_table as t
from rtcontrol.analyses.particles.analyzer import ParticleSettings
from rtcontrol.analyses.particles.detector import Detections, Detector
from rtcontrol.analyses.particles.external.function import is_function
from rtcontrol.analyses.particles.linking import Linker, Links
from rtcontrol.analyses.particles.opening import ModelSource
from rtcontrol.analyses.particles.quality import QualityCheck
from rtcontrol.analyses.particles.scale import format_scales
from rtcontrol.inference.shipped import model_path
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.settings import Settings
from rtcontrol.runtime.file_runner import FileRun, WarningLine, require_positive
from rtcontrol.runtime.threads import parallel_map
from rtcontrol.storage import output_formats as formats
from rtcontrol.storage.display import display_range, to_picture
from rtcontrol.storage.movie_writer import movie_writer
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.storage.overwriting import check_outputs

if TYPE_CHECKING:
    import pandas as pd


class Tracked(NamedTuple):
    number: int
    frame: Array
    found: Detections
    links: Links


@dataclass(frozen=True)
class Tracking:
    settings: ParticleSettings
    threshold: float | None
    memory: int
    pixel_size_um: float | None = None  # these two override the file's metadata
    fps: float | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)  # of a function

    @classmethod
    def of(
        cls,
        model: ModelSource,
        threshold: float | None,
        memory: int,
        pixel_size_um: float | None,
        fps: float | None,
        arguments: Mapping[str, Any],
        **values: Any,
    ) -> Self:
        """Check the options. `values` are fields of `ParticleSettings`."""
        settings = validated(ParticleSettings, values if callable(model) else values | {"model": str(model)})
        require_positive(pixel_size_um=pixel_size_um, fps=fps)
        validated(Settings, {"threshold": threshold})
        if not isinstance(memory, Integral) or memory < 0:
            raise InputError(f"--memory is {memory!r}, and must be a number of frames from 0.")
        settings = settings.model_copy(update={"model": model}) if callable(model) else settings
        return cls(settings, threshold, memory, pixel_size_um, fps, arguments)

    def check_outputs(
        self, videos: Sequence[Path], tables: Sequence[Path | None], films: Sequence[Path | None], overwrite: bool
    ) -> None:
        inputs, model = list(videos), self.settings.model
        if not callable(model):
            inputs.append(Path(model.rpartition(":")[0]) if is_function(model) else model_path(model))
        outputs = [(formats.track_format(path), [path]) for path in tables if path]
        check_outputs([*outputs, (formats.OVERLAY, films)], inputs, overwrite)

    def __call__(self, run: FileRun, output: Path, film: Path | None) -> str:
        if formats.track_format(output) is not formats.TABLE:
            return "\n".join(self.table(run, output, film)[1])
        with atomic_write(output) as partial, partial.open("w", encoding="utf-8", newline="") as text:
            return "\n".join(self._write(run, text, output, film))

    def table(self, run: FileRun, output: Path | None, film: Path | None) -> tuple["pd.DataFrame", list[str]]:
        """The table as pandas reads it from the CSV file, and the summary."""
        import pandas as pd  # the command saves its loading time if it writes CSV

        from rtcontrol.storage.track_files import write_tracks

        with TemporaryFile("w+", encoding="utf-8", newline="") as text:
            summary = self._write(run, text, output, film)
            text.seek(0)
            table = pd.read_csv(text, keep_default_na=False, na_values=["", "nan"], low_memory=False)
            if output and formats.track_format(output) is formats.TABLE:
                text.seek(0)
                with atomic_write(output) as partial, partial.open("w", encoding="utf-8", newline="") as saved:
                    saved.writelines(text)
            elif output:
                write_tracks(output, table, run.video)
        return table, summary

    def _write(self, run: FileRun, text: IO[str], output: Path | None, film: Path | None) -> list[str]:
        """Write the table to `text`, and return the summary."""
        video = run.video
        detector, first, quality = self.settings.detector(self.threshold, self.arguments), video.first(), QualityCheck()
        linker = Linker(detector.search.max_classes, first.shape, self.settings.max_step_px, self.memory)
        step = 1 if video.numbers is None else max(1, np.gcd.reduce(np.diff(video.numbers)))
        stated_fps = video.fps * step if video.fps else None  # the rate of the column `frame`
        frames, min_logit = 0, detector.min_logit
        detector.threshold = float(expit(min_logit - t.LINKING_MARGIN * detector.spec.verified))
        with ExitStack() as stack:
            spool = stack.enter_context(TemporaryFile(dir=output and output.parent))
            prunes = self.threshold is None and detector.spec.verified
            table = t.TrackTable(detector.search.max_classes, min_logit, prunes, spool)
            append = stack.enter_context(movie_writer(film, min(video.fps or 25, 60))) if film else None
            for tracked in run.counted(track(video, detector, linker, run.cores, run.numbers())):
                quality.add(tracked.frame, tracked.links, table.add(tracked.number, tracked.found, tracked.links))
                frames += 1
            text.writelines(
                table.lines(detector.classes, video, self.pixel_size_um or video.pixel_size_um, self.fps or stated_fps)
            )
            dark = sum(int((rows[:, t.CONTRAST] < 0).sum()) for rows in table.chunks())
            if append:
                levels = display_range(first)
                for frame, rows in zip(video, table.frames(run.numbers()), strict=False):
                    append(_picture(frame, rows, levels, detector.classes))
        lengths = table.lengths
        saved = f"Saved {output}: " if output else ""
        lines = [f"{saved}{lengths.sum()} detections in {len(lengths)} tracks over {frames} frames."]
        if 0 < dark < lengths.sum():
            lines.append(f"{lengths.sum() - dark} are bright and {dark} dark. --contrast keeps one kind.")
        if table.left_out:
            lines.append(
                f"Left out {table.left_out} faint detections that form no reliable track. --threshold 0.5 keeps them."
            )
        stated = [
            f"{video.pixel_size_um:.5g} µm a pixel" if video.pixel_size_um else "",
            f"{stated_fps:.5g} fps" if stated_fps else "",
        ]
        if any(stated):
            lines.append(f"The file states {' and '.join(filter(None, stated))}.")
        detector.fix_scales()
        lines += [f"Scale: {format_scales(detector.scales_for(first.shape))}", f"Provider: {detector.model.provider}"]
        if not len(lengths):
            advice = " If they are darker than their background, add --invert." * (detector.contrast == "bright")
            lines.append(WarningLine(f"No particles were found.{advice * (not detector.function)}"))
        return [*lines, *(WarningLine(f"Warning: {each}") for each in quality.warnings(lengths))]


def track(
    frames: Iterable[Array], detector: Detector, linker: Linker, workers: int = 1, numbers: Iterable[int] | None = None
) -> Iterator[Tracked]:
    """Detect and link the frames in order. `numbers` gives the frame numbers if some frames were skipped."""
    detected = zip(_detect(iter(frames), detector, workers), numbers or itertools.count(), strict=False)
    first = list(itertools.islice(detected, Linker.FIRST_FRAMES))
    linker.prepare([found for (_, found), _ in first], [number for _, number in first])
    before = first[0][1] - 1 if first else -1
    for (frame, found), number in itertools.chain(first, detected):
        yield Tracked(number, frame, found, linker.link(found, number - before))
        before = number


def _detect(frames: Iterator[Array], detector: Detector, workers: int) -> Iterator[tuple[Array, Detections]]:
    """Detect in each frame. Once the scale is chosen, frames run in parallel, as the detector releases the GIL."""
    while detector.scales is None and (frame := next(frames, None)) is not None:
        yield frame, detector.settle(frame)
    # A lab's function may keep state, so it gets the frames in order.
    yield from parallel_map(detector, frames, 1 if detector.function else workers)


def _picture(frame: Array, rows: Array, levels: tuple[float, float], classes: tuple[str, ...]) -> Array:
    zoom = max(1, min(6, 1280 // max(frame.shape)))
    picture = to_picture(frame, levels, zoom)
    labels, centres, radii = rows[:, t.LABEL].astype(int), rows[:, t.X : t.Y + 1], rows[:, t.RADIUS]
    overlay.mark(picture, labels, centres, radii, rows[:, t.ANGLE], zoom, rows[:, t.CONTRAST] < 0)
    if len(rows) <= 100:  # more numbers would hide the particles
        for particle, label, centre, radius in zip(rows[:, t.ID].astype(int), labels, centres, radii, strict=True):
            overlay.write(picture, str(particle), label, (centre + (0.8 * radius + 2, -0.8 * radius - 2)) * zoom)
    return overlay.with_legend(picture, classes)
