"""The command that runs any analysis over videos, and the options that choose an analysis."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, outputs_for, run_files
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider
from rtcontrol.interfaces.discovery import default_analysis, installed_analyses
from rtcontrol.interfaces.errors import InputError

NAMES, DEFAULT = ", ".join(installed_analyses()), default_analysis()
AnalysisOption = Annotated[str, typer.Option(help=f"{NAMES}, or your own function or class as FILE.py:NAME.")]
AnalyzerSettings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the analysis. Can be repeated.")
]


def analyzer_values(settings: list[str] | None, provider: Provider) -> dict[str, Any]:
    """Parse each value as TOML, or else keep it as text."""
    import tomllib

    values: dict[str, Any] = {} if provider is Provider.auto else {"provider": provider.value}
    for key, equals, text in (each.partition("=") for each in settings or ()):
        if not equals:
            raise InputError(f"--set {key} must be KEY=VALUE.")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    return values


@options.with_choice
def analyse(
    videos: options.Videos,
    output: Annotated[str, typer.Option("--output", "-o", help="The CSV file to write; for several videos, a folder.")],
    analysis: AnalysisOption = DEFAULT,
    setting: AnalyzerSettings = None,
    pixel_size_um: Annotated[float | None, typer.Option(help="Default: the file's value, or 1.")] = None,
    fps: Annotated[float | None, typer.Option(help="The recorded frame rate. Default: the file's value.")] = None,
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run any analysis, or your own function, on every frame of each video."""
    from rtcontrol.interfaces.plugins import Plugin
    from rtcontrol.interfaces.validation import validated
    from rtcontrol.laser.settings import LaserSettings
    from rtcontrol.runtime.analyzer_job import AnalyzerJob
    from rtcontrol.runtime.pairing import settings_model
    from rtcontrol.storage.output_formats import TABLE, Format
    from rtcontrol.storage.overwriting import check_outputs

    options.require_positive(pixel_size_um=pixel_size_um, fps=fps)
    values = analyzer_values(setting, provider)
    analyzer = Plugin("analyzer", analysis, values, Path.cwd())
    others = {key: values.pop(key) for key in values.keys() - analyzer.kind.Settings.model_fields.keys()}
    model = settings_model(analyzer)
    if unknown := others.keys() - model.model_fields.keys():  # this names the analyzer's own keys
        validated(analyzer.kind.Settings, values | {key: others[key] for key in unknown}, "analyzer")
    live = validated(model, others)
    named = analysis.rpartition(":")[0], *dict(analyzer.settings).values()
    inputs = [Path(each) for each in named if each and isinstance(each, str | Path)]
    tables = outputs_for(videos, output, ".csv")
    # A CSV file is checked again once its columns are known. Another exporter's format cannot be recognised.
    own = Format("a file", (tables[0].suffix.lower(),), lambda _: False)
    kind = own if analyzer.analysis.exporter else TABLE._replace(recognises=lambda _: True)
    check_outputs([(kind, tables)], [*videos, *inputs], overwrite)
    job = AnalyzerJob(analyzer, live.applied(LaserSettings()), pixel_size_um, fps, overwrite)
    run_files(job, videos, tables, choice=choice, scheduler=scheduler)
