"""The commands that train and evaluate models."""

import glob
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtcontrol.cli import options
from rtcontrol.cli.options import Provider, progress_bar
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.storage.output_formats import Format


Trials = Annotated[int | None, typer.Option(metavar="TRIALS", min=1, help="First search for the best hyperparameters.")]


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML recipe, or the name of a shipped one.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    preview: Annotated[bool, typer.Option("--preview", help="Only save the picture of the training scenes.")] = False,
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads. Default: all cores.")] = None,
    search: Trials = None,
    trial_steps: Annotated[int | None, typer.Option(min=1, help="Steps per trial. Default: the recipe's.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model for your own particles or optics. Run it again to resume after an interruption."""
    from rtcontrol.storage.outputs import atomic_write, check_writable
    from rtcontrol.storage.overwriting import check_outputs
    from rtcontrol_models.tasks import training_for

    if output.suffix != ".onnx":
        raise InputError(f"{output} must end in .onnx.")
    if trial_steps and not search:
        raise InputError("--trial-steps goes with --search.")
    written = training_outputs(output, preview, bool(search))
    check_outputs(written, _recipe_files(recipe), overwrite, are_videos=False)
    check_writable(output)
    try:
        from rtcontrol_models.trainer import use_cores
    except ModuleNotFoundError as error:
        raise InputError(f"Training needs {error.name}. Install rtcontrol with its `train` extra.") from None
    device = use_cores(threads)
    training = training_for(recipe)
    with atomic_write(picture := output.with_suffix(".preview.png")) as drawn:
        training.preview(drawn)
    print(f"Examples of the training scenes: {picture}", flush=True)
    if preview:
        return
    for kind, (path,) in written[2:]:  # training would try to resume from these files
        if not kind.is_earlier_result(path):
            path.unlink(missing_ok=True)
    if search:
        training = training_for(recipe, _best_values(recipe, output.with_suffix(".search"), search, trial_steps))
    plan = training.recipe
    with progress_bar(f"Training on {device}", plan.steps) as update:
        recent: list[float] = []

        def report(step: int, losses: dict[str, float]) -> None:
            recent[:] = [*recent[-99:], sum(losses.values())]
            text = f"Training on {device}, loss {sum(recent) / len(recent):.3f}"
            update(completed=step, description=text)
            if not sys.stderr.isatty() and (len(recent) == 1 or step % max(1, plan.steps // 20) == 0):
                print(f"{text}, step {step} of {plan.steps}", file=sys.stderr, flush=True)

        difference = training.run(output, report)
    print(f"Saved {output}. It agrees with torch to {difference:.1e}.")


def training_outputs(model: Path, preview: bool = False, search: bool = False) -> list[tuple["Format", list[Path]]]:
    """The preview, the model, and then the files from which training resumes."""
    from rtcontrol.storage import output_formats as formats

    kinds = {".preview.png": formats.PICTURE}
    if not preview:
        kinds |= {".onnx": formats.MODEL, ".checkpoint": formats.CHECKPOINT}
        kinds |= {".search": formats.SEARCH_JOURNAL} if search else {}
    return [(kind, [model.with_suffix(suffix)]) for suffix, kind in kinds.items()]


def _recipe_files(recipe: str) -> list[Path]:
    """The recipe, and every file or folder that one of its values names or matches."""
    from rtcontrol_models.recipe import read_recipe

    def texts(value: object) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from texts(each)

    table, path = read_recipe(recipe)
    patterns = [pattern for text in texts(table) for pattern in (text, glob.escape(text))]
    # `Path.glob` refuses absolute patterns.
    return [path, *(path.parent / match for each in patterns for match in glob.glob(each, root_dir=path.parent))]  # noqa: PTH207


def _best_values(recipe: str, journal: Path, trials: int, trial_steps: int | None) -> dict[str, Any]:
    from rtcontrol.interfaces.extras import import_extra

    import_extra("optuna", "train")
    from rtcontrol_models.search import Search

    def words(values: dict[str, Any]) -> str:
        return ", ".join(f"{key} = {json.dumps(value)}" for key, value in values.items())

    search = Search(recipe, journal, trial_steps)
    with progress_bar("Searching", trials) as update:

        def report_trial(number: int, values: dict[str, Any], error: float | None) -> None:
            print(f"Trial {number}: {'failed' if error is None else f'{error:.4f}'} with {words(values)}", flush=True)
            update(completed=number)

        update(completed=search.done)
        best, error = search.run(trials, report_trial)
    print(f"The lowest mean root absolute error is {error:.4f}, with {words(best)}", flush=True)
    return best


def evaluate(
    models: Annotated[list[str] | None, typer.Argument(help="Names or ONNX files. Default: the detector.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file for the plots.")] = Path("evaluation.png"),
    recipe: Annotated[str | None, typer.Option(help="Score on this recipe's crops or annotations instead.")] = None,
    scenes: Annotated[int, typer.Option(min=1, max=1000, help="Frames, clips or hundreds of molecules per row.")] = 20,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    provider: options.ProviderOption = Provider.auto,
    overwrite: options.Overwrite = False,
) -> None:
    """Score models on scenes that they have never seen, as a table and plots."""
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.outputs import atomic_write, check_writable
    from rtcontrol.storage.overwriting import check_outputs
    from rtcontrol_models import tasks

    read = [*map(Path, models or ()), *(_recipe_files(recipe) if recipe else ())]
    check_outputs([(formats.PLOT, [output])], read, overwrite, are_videos=False)
    check_writable(output)
    with progress_bar("Evaluating", None) as update, atomic_write(output) as picture:
        evaluation = tasks.Evaluation(models or [tasks.TASKS[0]], recipe, scenes, seed, provider.value, picture, update)
        tables = tasks.evaluate(evaluation)
    print(f"{tables}\nPlots: {output}")
