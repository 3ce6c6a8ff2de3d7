"""The Gaussian mixture likelihood of the true molecules. Each cell predicts a Gaussian in x, y, z and photons."""

import math

import torch
from torch import Tensor

from rtcontrol.analyses.molecules.spec import ERRORS, LOGIT, MEANS

_SMALLEST_LOG_ERROR = -5.0
_OUTLIERS = math.log(1e-7)  # so that one invisible molecule does not dominate a step


def log_intensity(cells: Tensor, truth: Tensor, cell_px: int, reach: int) -> Tensor:
    """For each true molecule, ln Σ p N(molecule | cell) over the cells within `reach`; the others add next to nothing.

    `cells` is (frames, rows, columns, channels). `truth` has rows of the frame, x, y, z and brightness.
    """
    steps = torch.arange(-reach, reach + 1, device=cells.device)
    home = ((truth[:, 1:3] + 0.5) / cell_px).floor().long()
    columns, rows = home[:, :1] + steps.repeat(len(steps)), home[:, 1:] + steps.repeat_interleave(len(steps))
    inside = (columns >= 0) & (columns < cells.shape[2]) & (rows >= 0) & (rows < cells.shape[1])
    near = cells[truth[:, :1].long(), rows.clamp(0, cells.shape[1] - 1), columns.clamp(0, cells.shape[2] - 1)]
    centres = torch.stack([columns, rows], dim=2) * cell_px + (cell_px - 1) / 2
    wanted = truth[:, None, 1:] - torch.nn.functional.pad(centres, (0, 2))
    log_errors = near[..., ERRORS : ERRORS + 4].clamp(_SMALLEST_LOG_ERROR, 3)
    residuals = (wanted - near[..., MEANS : MEANS + 4]) * torch.exp(-log_errors)
    terms = torch.nn.functional.logsigmoid(near[..., LOGIT]) - (residuals.square() / 2 + log_errors).sum(dim=2)
    terms = torch.where(inside, terms, -1e4)
    return torch.logaddexp(terms.logsumexp(dim=1), torch.tensor(_OUTLIERS, device=cells.device))
