"""Score a localiser as the paper does: the Jaccard index and the volume RMSE, matched within 250 and 500 nm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.analyses.molecules.spec import TASK, LocaliserSpec
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.psf.kinds import Psf
from rtcontrol_models.molecules import test_scenes
from rtcontrol_models.molecules.test_scenes import Condition, Movie
from rtcontrol_models.tables import markdown
from rtcontrol_models.tasks import Evaluation

_LATERAL_NM, _AXIAL_NM = 250, 500
SPARSE = 0.011
CONDITIONS = (
    Condition("Anywhere in the field", None, SPARSE),
    Condition("Centre", (0, 0), SPARSE),
    Condition("Corner", (1, -1), SPARSE),
    Condition("Low SNR: 200–1,800 photons on 10", None, SPARSE, (200, 1800), 10),
    Condition("High SNR: 4,000–36,000 on 200", None, SPARSE, (4000, 36_000), 200),
    Condition("0.5 /µm²", None, 0.5),
    Condition("1.5 /µm²", None, 1.5),
)
_MOVIE_FRAMES = 20


@dataclass
class Score:
    true: int = 0
    found: int = 0
    errors_nm: list[Array] = field(default_factory=list)  # rows of x, y and z errors of the matches
    stated_nm: list[Array] = field(default_factory=list)
    depths_nm: list[Array] = field(default_factory=list)

    def add(self, table: Array, truth: Array, pixel_nm: float) -> None:
        found = 1000 * np.column_stack([table["position_um"], table["z_um"]]).astype(float)
        true = truth[:, :3] * (pixel_nm, pixel_nm, 1)
        lateral, axial = cdist(found[:, :2], true[:, :2]), np.nan_to_num(np.abs(found[:, 2:] - true[:, 2]))
        costs = np.where((lateral < _LATERAL_NM) & (axial < _AXIAL_NM), np.hypot(lateral, axial), 1e6)
        rows, columns = linear_sum_assignment(costs)
        rows, columns = (each[costs[rows, columns] < 1e6] for each in (rows, columns))
        self.true, self.found = self.true + len(true), self.found + len(found)
        self.errors_nm.append(found[rows] - true[columns])
        self.stated_nm.append(1000 * np.column_stack([table["error_um"], table["error_z_um"]])[rows])
        self.depths_nm.append(true[columns, 2])

    @property
    def jaccard(self) -> float:
        matched = sum(map(len, self.errors_nm))
        return matched / (self.true + self.found - matched)

    @property
    def rmse_nm(self) -> float:
        return float(np.sqrt(np.nansum(np.concatenate(self.errors_nm) ** 2, axis=1).mean()))

    @property
    def coverage(self) -> float:
        """The fraction of errors within two predicted standard errors; ideally 95%."""
        scaled = np.abs(np.concatenate(self.errors_nm) / np.concatenate(self.stated_nm))
        return float((scaled[~np.isnan(scaled)] < 2).mean())

    def __str__(self) -> str:
        return f"{self.jaccard:.3f} / {self.rmse_nm:.1f} / {self.coverage:.0%}"


def movies(psf: Psf, condition: Condition, molecules: int, seed: int) -> Iterator[Movie]:
    rng, count = np.random.default_rng([seed, CONDITIONS.index(condition) if condition in CONDITIONS else 99]), 0
    while count < molecules:
        clip = test_scenes.movie(
            psf,
            condition,
            _MOVIE_FRAMES if condition.per_um2 < 0.1 else 3,
            rng,
            side=test_scenes.SIDE_PX if condition.per_um2 < 0.1 else 128,
        )
        count += sum(map(len, clip.truth))
        yield clip


def score(model: str, clips: Sequence[Movie], pixel_nm: float, refine: bool = True) -> Score:
    total, chip = Score(), test_scenes.CHIP
    camera = {"offset_adu": float(np.mean(chip.offset_adu)), "electrons_per_adu": chip.electrons_per_adu}
    settings = MoleculeSettings.model_validate({"model": model, "refine": refine} | camera)
    for clip in clips:
        for table, truth in zip(localise(settings, clip.frames, pixel_nm, clip.corner_px), clip.truth, strict=True):
            total.add(table, truth, pixel_nm)
    return total


def localise(
    settings: MoleculeSettings, frames: Array, pixel_nm: float = 100, corner_px: tuple[int, int] | None = None
) -> list[Array]:
    """A table for each frame, as `rtcontrol localize` finds them."""
    localiser = Localiser(settings, FrameFormat(frames.shape[1:], (pixel_nm, pixel_nm), corner_px))
    localiser.calibrate(frames)
    return list(localiser.localise_all(frames))


def bound_nm(psf: Psf, clips: Sequence[Movie], condition: Condition) -> Array:
    """(n, 4): each molecule's depth, and the Cramér–Rao bounds of x, y and z."""
    pixel_nm = psf.pixel_size_nm or test_scenes.USUAL_PIXEL_NM
    errors = [
        np.sqrt(test_scenes.bound(psf, clip, condition.background)) * (pixel_nm, pixel_nm, psf.has_depth)
        for clip in clips
    ]
    depths = [np.concatenate(clip.truth)[: len(each), 2] for clip, each in zip(clips, errors, strict=True)]
    return np.column_stack([np.concatenate(depths), np.concatenate(errors)])


def evaluate(request: Evaluation) -> str:
    """Return the table, and plot the first condition's errors against depth."""
    models, molecules, seed, picture = request.models, 100 * request.scenes, request.seed, request.picture
    request.progress(total=len(CONDITIONS))
    psf, *others = (LocaliserSpec.of(Model(name, TASK, "cpu").card, name).psf for name in models)
    if any(other.to_dict() != psf.to_dict() for other in others):
        raise InputError("These models were made for different PSFs. Evaluate them one at a time.")
    rows, pixel_nm = [], psf.pixel_size_nm or test_scenes.USUAL_PIXEL_NM
    variants = {
        f"{Path(name).stem}{'' if refine else ', unrefined'}": (name, refine)
        for name in models
        for refine in (True, False)
    }
    for condition in CONDITIONS:
        if condition.place is None or psf.varies:
            clips = list(movies(psf, condition, molecules, seed))
            scores = {title: score(name, clips, pixel_nm, refine) for title, (name, refine) in variants.items()}
            bounds = bound_nm(psf, clips, condition)
            rows.append(
                [
                    condition.name,
                    f"{np.sqrt(np.square(bounds[:, 1:]).sum(axis=1).mean()):.1f}",
                    *map(str, scores.values()),
                ]
            )
            if condition == CONDITIONS[0]:
                _plot(scores, bounds, psf, picture)
        request.progress(advance=1)
    legend = "Jaccard index / RMSE in nm / share of errors within two stated standard errors."
    return f"{markdown(['Case', 'Bound nm', *variants], rows)}\n\n{legend} The bound is for a lone molecule."


def _plot(scores: dict[str, Score], bounds: Array, psf: Psf, path: Path) -> None:
    figure = Figure((12, 4), layout="constrained")
    edges = np.linspace(*psf.z_range, 9) * 6 / 7 if psf.has_depth else np.array([-9, 9])

    def by_depth(depths: Array, errors: Array) -> tuple[Array, list[float]]:
        bins = np.clip(np.searchsorted(edges, depths) - 1, 0, len(edges) - 2)
        present = np.unique(bins)
        return ((edges[1:] + edges[:-1]) / 2)[present], [np.sqrt(np.mean(errors[bins == n] ** 2)) for n in present]

    for axis, axes in enumerate(figure.subplots(1, 2 + psf.has_depth)):
        for title, each in scores.items():
            axes.plot(
                *by_depth(np.concatenate(each.depths_nm), np.concatenate(each.errors_nm)[:, axis]),
                "o-",
                label=title.replace("$", r"\$"),
            )
        axes.plot(*by_depth(bounds[:, 0], bounds[:, 1 + axis]), "k_--", label="Cramér–Rao bound")
        axes.set(xlabel="z (nm)", ylabel=f"RMS error of {'xyz'[axis]} (nm)", ylim=(0, None))
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)
