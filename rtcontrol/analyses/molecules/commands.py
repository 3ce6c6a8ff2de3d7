"""The commands for single molecules: localising them, and making a model from a bead stack."""

from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, optional_outputs_for, outputs_for, run_files
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider, given
from rtcontrol.interfaces.errors import InputError, error_prefix

Drift = Annotated[bool, typer.Option("--drift", help="Correct the sample's drift, and save it as OUTPUT.drift.csv.")]
Merge = Annotated[bool, typer.Option("--merge", help="Merge the rows of a molecule that stays on for several frames.")]
Image = Annotated[
    str | None, typer.Option(help="Also save the reconstruction: a .png to look at, or a .tif of localisation counts.")
]
ImagePixel = Annotated[float | None, typer.Option(min=0.5, max=1000, help="Pixel size of --image. Default: 5 or more.")]
MinPhotons = Annotated[
    float | None, typer.Option(min=0, help="Keep only localisations with at least this many photons.")
]
MaxUncertainty = Annotated[
    float | None, typer.Option(min=0, help="Keep only those with at most this uncertainty in x and y.")
]
SigmaRange = Annotated[
    tuple[float, float] | None, typer.Option(metavar="MIN MAX", help="Keep only those with a σ in this range (2D).")
]
ZRange = Annotated[
    tuple[float, float] | None, typer.Option(metavar="MIN MAX", help="Keep only those with a z in this range (3D).")
]
PixelSize = Annotated[
    float | None, typer.Option(min=10, max=1000, help="Pixel size in the sample. Default: from the file.")
]
_RECIPE = """\
# Trains a model for the PSF beside this file:  rtcontrol train {name}.psf.toml -o {name}.onnx
version = 1
task = "molecules"
psf = {psf}
start_from = "deeploc-astigmatic"
steps = {steps}
learning_rate = 0.002
most_per_px2 = {density:.3f}
"""


@options.with_choice
def localize(
    movies: Annotated[list[Path], typer.Argument(metavar="MOVIE...", help=options.VIDEO_HELP)],
    output: Annotated[
        str,
        typer.Option("--output", "-o", help="ThunderSTORM's .csv or Picasso's .hdf5; for several movies, a folder."),
    ],
    pixel_size_nm: PixelSize = None,
    model: Annotated[
        str, typer.Option(help="deeploc-2d, deeploc-astigmatic, deeploc-lite, or an ONNX file.")
    ] = "deeploc-2d",
    offset: Annotated[float | None, typer.Option(metavar="ADU", help="Camera offset. Default: measured.")] = None,
    gain: Annotated[
        float | None,
        typer.Option(metavar="E_PER_ADU", help="Photoelectrons per count, including EM gain. Default: measured."),
    ] = None,
    dark: Annotated[
        Path | None,
        typer.Option(metavar="MOVIE", help="Frames without light, for each sCMOS pixel's offset and noise."),
    ] = None,
    drift: Drift = False,
    merge: Merge = False,
    min_photons: MinPhotons = None,
    max_uncertainty_nm: MaxUncertainty = None,
    sigma_nm: SigmaRange = None,
    z_nm: ZRange = None,
    image: Image = None,
    image_pixel_nm: ImagePixel = None,
    picasso: Annotated[
        bool, typer.Option("--picasso", help="Write Picasso's files into a folder, rather than CSV.")
    ] = False,
    corner_px: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="X Y", help="The frames' position on the sensor, for a field-dependent PSF."),
    ] = None,
    refine: Annotated[bool, typer.Option(help="Fit each molecule by maximum likelihood.")] = True,
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Localise the single molecules in each movie."""
    from rtcontrol.analyses.molecules.file_job import LocalizeJob, settings_of
    from rtcontrol.analyses.molecules.reconstruction import Reconstruction

    settings = settings_of(model, provider.value, refine, offset, gain, dark)
    steps = Reconstruction(drift, merge, min_photons, max_uncertainty_nm, sigma_nm, z_nm, image_pixel_nm)
    job = LocalizeJob(settings, pixel_size_nm, corner_px, steps, dict(choice))
    tables = outputs_for(movies, output, ".hdf5" if picasso or output.endswith(".hdf5") else ".csv")
    pictures = optional_outputs_for(movies, image, ".png")
    job.check_outputs(movies, tables, pictures, overwrite)
    run_files(job, movies, tables, pictures, choice=choice, scheduler=scheduler)


def reconstruct(
    table: Annotated[Path, typer.Argument(help="Localisations, as ThunderSTORM's .csv or Picasso's .hdf5.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The new table, in either format.")] = None,
    pixel_size_nm: PixelSize = None,
    drift: Drift = False,
    merge: Merge = False,
    min_photons: MinPhotons = None,
    max_uncertainty_nm: MaxUncertainty = None,
    sigma_nm: SigmaRange = None,
    z_nm: ZRange = None,
    image: Image = None,
    image_pixel_nm: ImagePixel = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Correct the drift of a saved table of localisations, filter it, merge its blinks, or render it."""
    from rtcontrol.analyses.molecules.reconstruction import Reconstruction
    from rtcontrol.analyses.molecules.saved_table import reconstruct_saved
    from rtcontrol.storage.localisations import yaml_beside
    from rtcontrol.storage.overwriting import check_outputs

    steps = Reconstruction(drift, merge, min_photons, max_uncertainty_nm, sigma_nm, z_nm, image_pixel_nm)
    picture = Path(image) if image else None
    check_outputs(steps.outputs([output], [picture]), [table, yaml_beside(table)], overwrite, are_videos=False)
    with error_prefix(table, *filter(None, (output, picture))):
        print(reconstruct_saved(table, pixel_size_nm, steps, output, picture))


def beads(
    stack: Annotated[Path, typer.Argument(help="A z stack of beads, one plane a frame.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The ONNX file to write. The PSF, its plot and the recipe go beside it."),
    ],
    step_nm: Annotated[
        float, typer.Option(help="The z step between planes; positive if the bead rises above the focus.")
    ],
    pixel_size_nm: PixelSize = None,
    z_range_nm: Annotated[
        float, typer.Option(min=100, max=3000, help="The model covers this far on each side of the focus.")
    ] = 600,
    steps: Annotated[int, typer.Option(min=0, help="Training steps. With 0, only the PSF is measured.")] = 6000,
    threads: Annotated[int | None, typer.Option(min=1, help="Training threads. Default: all cores.")] = None,
    channel: options.Channel = None,
    position: options.Position = None,
    dataset: options.Dataset = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure your microscope's PSF on a stack of beads, and train a 3D model for it."""
    import json

    import numpy as np

    from rtcontrol.analyses.molecules import bead_plot
    from rtcontrol.analyses.molecules.beads import calibrate
    from rtcontrol.cli.models import train, training_outputs
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.outputs import atomic_write, check_writable
    from rtcontrol.storage.overwriting import check_outputs
    from rtcontrol.storage.psf_file import write_psf
    from rtcontrol.storage.videos.opening import open_video

    if output.suffix != ".onnx" or not 1 <= abs(step_nm) <= 200:
        raise InputError("The output must end in .onnx, and --step-nm must be from 1 to 200, with either sign.")
    psf_file, picture, recipe = (output.with_suffix(suffix) for suffix in (".psf.json", ".psf.png", ".psf.toml"))
    measured = [(formats.PSF, [psf_file]), (formats.PLOT, [picture]), (formats.RECIPE, [recipe])]
    check_outputs([*measured, *(training_outputs(output) if steps else ())], [stack], overwrite)
    check_writable(output)
    video = open_video(stack, plane="all", **given(channel=channel, position=position, dataset=dataset))
    if not (pixel_nm := pixel_size_nm or 1000 * (video.pixel_size_um or 0)):
        raise InputError(f"{stack} does not state its pixel size. Give --pixel-size-nm.")
    with error_prefix(stack):
        found = calibrate(np.array(list(video)), pixel_nm, step_nm, z_range_nm)
    write_psf(psf_file, found.psf)
    with atomic_write(picture) as drawn:
        error_nm = bead_plot.plot(found, drawn)
    density = float(np.clip(0.02 * (pixel_nm / 100) ** 2, 0.002, 0.03))
    with atomic_write(recipe) as written:
        written.write_text(
            _RECIPE.format(name=output.stem, psf=json.dumps(psf_file.name), steps=steps or 6000, density=density),
            "utf-8",
        )
    beads_used = f"{len(found.crops)} beads" if len(found.crops) > 1 else "one bead"
    left_out = ", ".join(f"{count} {why}" for why, count in found.rejected.items() if count)
    print(f"Saved {psf_file}, from {beads_used}" + (f" (left out: {left_out})." if left_out else "."))
    print(f"The z error on these beads is {error_nm:.0f} nm RMS. See {picture}.", flush=True)
    if steps:
        train(str(recipe), output, False, threads, overwrite=overwrite)
