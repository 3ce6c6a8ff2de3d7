"""The commands that work on recordings."""

import csv
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, TrackFormatOption, outputs_for, run_each, track_suffix
from rtcontrol.cli.options import given, progress_bar
from rtcontrol.interfaces.errors import InputError

Recordings = Annotated[list[Path], typer.Argument(metavar="DIR...", help="The folders of the recordings.")]
_REPORT_HELP = "The HTML file, or a folder for several recordings. Default: DIR/report.html."
_EXPORT_HELP = "The output folder. Default: DIR/csv. A name that ends in .xml or .geff gets only the tracks."
_MOVIE_HELP = "The MP4 file, or a folder for several recordings. Default: DIR/movie.mp4."


def report(
    recordings: Recordings,
    output: Annotated[str | None, typer.Option("--output", "-o", help=_REPORT_HELP)] = None,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one HTML page for each recording: trajectories, MSD, positioning error, latency and events."""
    from rtcontrol.recording.report import write_report
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.overwriting import check_outputs

    pages = outputs_for(recordings, output, ".html") if output else [each / "report.html" for each in recordings]
    check_outputs([(formats.PAGE, pages)], recordings, overwrite)
    run_each(write_report, recordings, [[page] for page in pages], scheduler=scheduler)


def export(
    recordings: Recordings,
    output: Annotated[Path | None, typer.Option("--output", "-o", help=_EXPORT_HELP)] = None,
    file_format: TrackFormatOption = None,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write each recording's results, laser commands, timing and events as CSV, or its tracks for other programs."""
    from rtcontrol.recording.export import FILES, write_tables, write_track_file
    from rtcontrol.runtime.batch import output_names
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.overwriting import check_outputs

    if (suffix := track_suffix(output, file_format)) != ".csv":
        given_as = str(output) if output and output.suffix.lower() == suffix else f"{output}/"
        files = outputs_for(recordings, given_as, suffix) if output else [r / f"tracks{suffix}" for r in recordings]
        check_outputs([(formats.track_format(files[0]), files)], recordings, overwrite)
        run_each(write_track_file, recordings, [[file] for file in files], scheduler=scheduler)
        return
    names = output_names(recordings) if len(recordings) > 1 else [""]
    folders = [output / name if output else each / "csv" for each, name in zip(recordings, names, strict=True)]
    check_outputs([(formats.CSV, [folder / name for folder in folders for name in FILES])], recordings, overwrite)
    run_each(write_tables, recordings, [[folder] for folder in folders], overwrite, scheduler=scheduler)


def movie(
    recordings: Recordings,
    output: Annotated[str | None, typer.Option("--output", "-o", help=_MOVIE_HELP)] = None,
    speed: Annotated[float, typer.Option(help="1 is real time, 10 is ten times as fast, and 0.1 is slow motion.")] = 1,
    start_s: Annotated[float, typer.Option(min=0, help="Start at this time of the recording.")] = 0,
    stop_s: Annotated[float | None, typer.Option(help="Stop at this time. Default: the end.")] = None,
    trail_s: Annotated[
        float | None, typer.Option(min=0, help="The length of the trails in recorded time. Default: 2 s of the film.")
    ] = None,
    height_px: Annotated[
        int, typer.Option(min=240, max=2160, help="The film fits a 16:9 slide of this height.")
    ] = 1080,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a film of each recording for a talk, with trails, targets, laser spots, a scale bar and a clock."""
    from rtcontrol.recording.movie import MovieJob
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.overwriting import check_outputs

    options.require_positive(speed=speed, stop_s=stop_s)
    films = outputs_for(recordings, output, ".mp4") if output else [each / "movie.mp4" for each in recordings]
    check_outputs([(formats.OVERLAY, films)], recordings, overwrite)
    job = MovieJob(speed, start_s, stop_s, trail_s, height_px)
    run_each(job, recordings, [[film] for film in films], scheduler=scheduler)


def compare(
    recording: Annotated[Path, typer.Argument(metavar="DIR", help="A recording.")],
    model: Annotated[str | None, typer.Option(help="Use this model instead of the recorded one.")] = None,
    threshold: options.Threshold = None,
    rule: Annotated[str | None, typer.Option(help="Run this rule instead: a name, or the JSON of PUT /rule.")] = None,
    rig: Annotated[Path | None, typer.Option(help="Take the analyzer and the policy from this rig file.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A CSV file of every difference.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a recording again, and report how its detections and laser commands differ. Exits with 1 if they do."""
    from rtcontrol.recording.differences import COLUMNS, Differences
    from rtcontrol.recording.rerun import Detected
    from rtcontrol.recording.rerun_setup import prepare_rerun
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.outputs import atomic_write, check_writable
    from rtcontrol.storage.overwriting import check_outputs
    from rtcontrol.storage.recording.folder import RecordingFolder

    folder = RecordingFolder(recording)
    if output:
        check_outputs([(formats.TABLE, [output])], [recording, rig, Path(model) if model else None], overwrite)
        check_writable(output)
    rerun, remarks = prepare_rerun(folder, rig, given(model=model), given(threshold=threshold), _rule(rule))
    differences, rows = Differences(folder.sensor.pixel_size_um, folder.is_whole, rerun.follows), []
    with progress_bar(recording.name, folder.count) as update:
        for pair in rerun:
            if (row := differences.add(pair)) and output:
                rows.append(row)
            if isinstance(pair, Detected) or pair.frame % 50 == 0:
                update(completed=pair.frame + 1)
        update(completed=folder.count)
    remarks += rerun.remarks()
    if not differences.detections.compared and not differences.commands.compared:
        raise InputError(" ".join([f"{recording} holds no results to compare.", *rerun.remarks()]))
    things = next(iter(folder.results), "things")
    print(f"Detections: {differences.detections.describe('frames', things)}.")
    print(f"Commands:   {differences.commands.describe('steps', 'spots')}.", *remarks, sep="\n")
    if output:
        with atomic_write(output) as partial_file, partial_file.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *rows])
    if differences.detections.differing or differences.commands.differing:
        raise typer.Exit(1)


def _rule(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        return dict(json.loads(text)) if text.lstrip().startswith("{") else {"name": text}
    except ValueError as error:
        raise InputError(f"--rule is not valid JSON: {error}") from None
