"""Search a recipe's settings with Optuna's TPE, for the least mean root absolute error on validation scenes."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol_models.recipe import read_recipe
from rtcontrol_models.tasks import SEARCH, VALIDATION_SEED, training_for

FORMAT_VERSION = 1

_DEFAULT_SPACE = {"learning_rate": [3e-4, 2e-2]}
_RANDOM_TRIALS = 5  # until the sampler has enough data
_MISSED_PX, _MISSED_NM = 3.0, 250.0  # the error of a miss or a false positive

TrialReport = Callable[[int, dict[str, Any], float | None], None]  # number, values, and error or None if it failed


class Search:
    """The constructor checks the space against the recipe. Trials are kept in `journal`, so a search can be resumed."""

    def __init__(self, name: str, journal: Path, trial_steps: int | None) -> None:
        table, path = read_recipe(name)
        self._name, self._fixed = name, {"steps": trial_steps} if trial_steps else {}
        space = table.get(SEARCH, _DEFAULT_SPACE)
        if not isinstance(space, dict) or not space or {"task", "version"} & space.keys():
            raise InputError(f"{path}: {SEARCH} must be a table of the recipe's settings, each with its range.")
        self._space = {key: _distribution(values, f"{path}: {SEARCH}.{key}") for key, values in space.items()}
        for key, values in space.items():
            for value in values["choices"] if isinstance(values, dict) else values:
                training_for(name, self._fixed | {key: value})
        self._errors = _ERRORS[training_for(name).recipe.task]
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        self._study = optuna.create_study(storage=storage, study_name=SEARCH, load_if_exists=True)
        identity = json.dumps([FORMAT_VERSION, table, trial_steps], default=str)
        if self._study.user_attrs.get("identity", identity) != identity:
            raise InputError(f"{journal} is from another search. Delete it to start again, or choose another output.")
        self._study.set_user_attr("identity", identity)
        seed = (table.get("seed", 0) + len(self._study.trials)) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)

    @property
    def done(self) -> int:
        return len(self._study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED)))

    def run(self, trials: int, report: TrialReport) -> tuple[dict[str, Any], float]:
        """Run until `trials` trials are done. Returns the best values and their error."""
        cause = ""
        while self.done < trials:
            trial, error = self._study.ask(self._space), None
            try:
                error = self._try(trial.params)
            except InputError as failure:  # it diverged, or the values do not go together
                cause = f" The last one ended with: {failure}"
            self._study.tell(trial, error, TrialState.PRUNED if error is None else None)
            report(self.done, trial.params, error)
        if not self._study.get_trials(False, (TrialState.COMPLETE,)):
            raise InputError(f"Every trial of the search failed.{cause}")
        return self._study.best_params, self._study.best_value

    def _try(self, values: dict[str, Any]) -> float:
        training = training_for(self._name, self._fixed | values)
        with tempfile.TemporaryDirectory() as folder:
            training.run(model := Path(folder) / "trial.onnx", lambda *_: None)
            errors = self._errors(training, model)
        if not (errors.size and np.isfinite(errors).all()):
            raise InputError("The model gave no finite answer.")
        return float(np.sqrt(np.abs(errors)).mean())


def _distribution(values: Any, where: str) -> BaseDistribution:
    """A range that spans a factor of ten or more is searched on a log scale."""
    match values:
        case {"choices": [_, *_] as choices} if len(values) == 1 and all(map(np.isscalar, choices)):
            return CategoricalDistribution(choices)
        case [int(low), int(high)] if low <= high:
            return IntDistribution(low, high, log=0 < 10 * low <= high)
        case [int() | float() as low, int() | float() as high] if low <= high:
            return FloatDistribution(low, high, log=0 < 10 * low <= high)
    raise InputError(f"{where} is {values!r}, and must be [smallest, largest] or {{ choices = [...] }} of scalars.")


def _particle_errors(training: Any, model: Path) -> Array:
    """The position errors, in pixels."""
    from rtcontrol.analyses.particles.detector import Detector
    from rtcontrol_models.particles.scoring import score

    rng = np.random.default_rng(VALIDATION_SEED)
    detector, errors = Detector(str(model), provider="cpu"), []
    for _ in range(40):
        found = score(detector, [training.scenes.draw(rng, 256)], training.scenes.classes)
        own = np.append(np.fmin(np.hypot(*found.offsets_px.T), _MISSED_PX), np.full(found.false, _MISSED_PX))
        errors.append(own[:: 1 + len(own) // 40])  # so that one crystal does not outweigh the rest
    return np.concatenate(errors)


def _molecule_errors(training: Any, model: Path) -> Array:
    """The position errors without refinement, in nm."""
    from rtcontrol_models.molecules import evaluation, test_scenes

    psf = training.spec.psf
    movies = list(evaluation.movies(psf, test_scenes.Condition("validation", None, 0.5), 1000, VALIDATION_SEED))
    found = evaluation.score(str(model), movies, psf.pixel_size_nm or test_scenes.USUAL_PIXEL_NM, refine=False)
    misses = np.sqrt(np.nansum(np.concatenate(found.errors_nm) ** 2, axis=1))
    return np.append(np.fmin(misses, _MISSED_NM), np.full(found.true + found.found - 2 * len(misses), _MISSED_NM))


def _speckle_errors(training: Any, model: Path) -> Array:
    """The error of each pixel's speed in simulated channels, in mm/s."""
    from rtcontrol.analyses.speckle.exposures import Schedule
    from rtcontrol.physics.speckle.model import RATE_PER_MM_S
    from rtcontrol_models.speckle import test_scenes

    speeds, schedule = test_scenes.estimator(str(model)), Schedule.cycling(training.spec.exposures_ms)
    shots = test_scenes.paper_shots(schedule, 9, np.random.default_rng(VALIDATION_SEED))
    return np.concatenate([(np.nan_to_num(speeds(s)) - s.phantom.rates / RATE_PER_MM_S).ravel() for s in shots])


_ERRORS: dict[str, Callable[[Any, Path], Array]] = {
    "particles": _particle_errors,
    "molecules": _molecule_errors,
    "speckle": _speckle_errors,
    "diffusion": lambda training, model: training.errors(model),
}
