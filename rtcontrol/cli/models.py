"""The commands that train and evaluate detectors."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.options import Provider, progress_bar
from rtcontrol.interfaces.errors import InputError


def train(
    recipe: Annotated[str, typer.Argument(help="A TOML recipe, or the name of a shipped one.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    preview: Annotated[bool, typer.Option("--preview", help="Only save the picture of the training scenes.")] = False,
    threads: Annotated[int | None, typer.Option(min=1, help="By default every core.")] = None,
) -> None:
    """Train a detector for your own particles. Run it again to resume after an interruption."""
    from rtcontrol.storage.outputs import check_writable
    from rtcontrol_models.recipe import load_recipe

    plan, folder = load_recipe(recipe)
    if output.suffix != ".onnx":
        raise InputError(f"{output} must end in .onnx.")
    check_writable(output)
    try:
        from rtcontrol_models.particles.training import Training
        from rtcontrol_models.trainer import use_cores
    except ModuleNotFoundError as error:
        raise InputError(f"Training needs {error.name}. Install rtcontrol with its `train` extra.") from None
    device = use_cores(threads)
    training = Training(plan, folder)
    picture = output.with_suffix(".preview.png")
    training.preview(picture)
    print(f"Scenes like those it will learn from: {picture}", flush=True)
    if preview:
        return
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


def evaluate(
    models: Annotated[
        list[str] | None, typer.Argument(help="Names or ONNX files; by default the shipped detector.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture of the plots.")] = Path("evaluation.png"),
    recipe: Annotated[str | None, typer.Option(help="Score on this recipe's crops or annotations instead.")] = None,
    scenes: Annotated[int, typer.Option(min=1, max=1000, help="Frames for each row of the table.")] = 20,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    provider: options.ProviderOption = Provider.auto,
) -> None:
    """Score detectors on scenes that they have never seen, as a table and plots."""
    from rtcontrol.analysis.particles.detector import Detector
    from rtcontrol.storage.outputs import check_writable, replacing
    from rtcontrol_models.particles import evaluation, report
    from rtcontrol_models.particles.sources import scenes_for
    from rtcontrol_models.recipe import load_recipe

    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{output} must end in .png, .pdf or .svg.")
    check_writable(output)
    detectors = {name: Detector(name, provider=provider.value) for name in models or ["particles"]}
    classes = next(iter(detectors.values())).spec.classes
    own = scenes_for(*load_recipe(recipe)) if recipe else None
    for name, detector in detectors.items():
        if detector.classes != tuple(each.name for each in (own.classes if own else classes)):
            raise InputError(
                f"{name} has other classes than the {'recipe' if own else 'first model'}: "
                + ", ".join(detector.classes)
            )
    cases = evaluation.recipe_cases(own) if own else evaluation.standard_cases(classes)
    with progress_bar("Evaluating", len(cases) * len(detectors)) as update:
        scores = {
            name: evaluation.evaluate(detector, cases, classes, scenes, seed, lambda: update(advance=1))
            for name, detector in detectors.items()
        }
    print(report.tables(scores, classes))
    with replacing(output) as partial:
        report.plot(scores, classes, partial)
    print(f"Plots: {output}")
