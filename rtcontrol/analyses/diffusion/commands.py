"""The command that measures the diffusion of beads in a video."""

from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, optional_outputs_for, run_files
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider


@options.with_choice
def diffusion(
    videos: options.Videos,
    pixel_size_um: Annotated[float | None, typer.Option(help="Pixel width in the sample. Default: the file's.")] = None,
    fps: Annotated[float | None, typer.Option(help="The camera's frame rate. Default: the file's.")] = None,
    model: Annotated[str, typer.Option(help="spectral (no network), dpd, or an ONNX file.")] = "spectral",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each video.")] = False,
    plot: Annotated[
        str | None, typer.Option(metavar="PNG", help="Plot the fit and the flow. For several videos, a folder.")
    ] = None,
    flow: Annotated[str | None, typer.Option(metavar="CSV", help="Save the flow field. Or a folder.")] = None,
    cells: Annotated[int, typer.Option("--map", metavar="N", min=1, max=16, help="Also map D in N × N cells.")] = 1,
    exposure_ms: Annotated[float | None, typer.Option(help="Used to correct motion blur. Default: the file's.")] = None,
    diameter_um: Annotated[
        float | None,
        typer.Option(help="Bead diameter. Gives the water's temperature, or with --temperature-c the viscosity."),
    ] = None,
    temperature_c: Annotated[float | None, typer.Option(help="Sample temperature. Gives the bead diameter.")] = None,
    viscosity_mpa_s: Annotated[float | None, typer.Option(help="The liquid's viscosity. Default: water.")] = None,
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure the diffusion coefficient of the beads in each video. They may be defocused, or in a flow."""
    from rtcontrol.analyses.diffusion.file_job import Diffusometry

    sample = {"diameter_um": diameter_um, "temperature_c": temperature_c, "viscosity_mpa_s": viscosity_mpa_s}
    job = Diffusometry.of(
        pixel_size_um, fps, exposure_ms, as_json, model=model, provider=provider.value, map_cells=cells, **sample
    )
    pictures, flows = optional_outputs_for(videos, plot, ".png"), optional_outputs_for(videos, flow, ".csv")
    job.check_outputs(videos, pictures, flows, overwrite)
    run_files(job, videos, pictures, flows, choice=choice, scheduler=scheduler)
