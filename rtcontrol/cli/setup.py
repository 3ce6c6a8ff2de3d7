"""The commands that set a rig up and check it."""

from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli.analyse import DEFAULT, AnalysisOption
from rtcontrol.interfaces.errors import InputError


def init(
    path: Annotated[Path, typer.Argument(metavar="RIG.toml", help="The file to write.")] = Path("rig.toml"),
    analysis: AnalysisOption = DEFAULT,
    camera: Annotated[str, typer.Option(help="simulated, replay, genicam, micromanager, or a plug-in.")] = "simulated",
    deflector: Annotated[str | None, typer.Option(help="nidaq, none, or a plug-in. Default: no real one.")] = None,
) -> None:
    """Write a commented rig file. An existing one is never overwritten."""
    from rtcontrol.runtime.template import REQUIRED, rig_template

    text = rig_template(analysis, camera, deflector or ("simulated" if camera == "simulated" else "none"))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} already exists. Name another file.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None
    fill = f"Fill in the keys that are marked {REQUIRED}, and check it" if f"# {REQUIRED}" in text else "Check it"
    print(f"Saved {path}. {fill} with: rtcontrol doctor {path}")


def doctor(
    rig: Annotated[Path | None, typer.Argument(metavar="[RIG.toml]", help="Default: check only the computer.")] = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long to measure scheduling delays.")] = 5.0,
) -> None:
    """Check the machine, the devices and the calibration, and say what to fix. The laser stays off."""
    from rtcontrol.runtime.doctor.checks import run_checks

    def show(subject: str, finding: tuple[str, str]) -> None:
        print(f"{finding[0]:<5} {subject + ':':<13}{finding[1]}", flush=True)
        verdicts.append(finding[0])

    verdicts: list[str] = []
    run_checks(rig, seconds, show)
    if failures := verdicts.count("FIX"):
        raise InputError(f"{failures} {'thing needs' if failures == 1 else 'things need'} fixing.")
