"""The plot of a bead calibration."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

from rtcontrol.analyses.molecules.beads import Beads
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.psf import spline as splines

_SHOWN, _MAX_FITTED = 7, 8


def fitted_depths(beads: Beads) -> tuple[Array, Array]:
    """The depths of the planes, and the depth (beads, planes) that the spline fit gives for each bead image."""
    psf, spline = beads.psf, beads.psf.spline_at(0, 0)
    assert psf.step_nm is not None
    depths = psf.step_nm * (np.arange(beads.crops.shape[1]) - beads.crops.shape[1] // 2)
    planes = np.flatnonzero(np.abs(depths) <= psf.z_range[1])
    planes, middle = planes[:: 1 + len(planes) // 30], beads.crops.shape[2] // 2

    def fit(image: Array) -> float:
        def residuals(guess: Array) -> Array:
            model = np.zeros(image.shape, np.float32)
            splines.draw(model, spline, np.array([[middle + guess[0], middle + guess[1], 100 * guess[2], 1.0]]))
            inner = (slice(6, -6),) * 2
            design = np.column_stack([model[inner].ravel(), np.ones(model[inner].size)])
            return np.asarray(design @ np.linalg.lstsq(design, image[inner].ravel())[0] - image[inner].ravel())

        start = min(depths[planes[::3]] / 100, key=lambda z: np.square(residuals(np.array([0, 0, z]))).sum())
        return float(
            100
            * least_squares(
                lambda moved: residuals(moved + (-1, -1, start - 1)), np.ones(3), diff_step=0.02, max_nfev=12
            ).x[2]
            + 100 * (start - 1)
        )

    return depths[planes], np.array(
        [[fit(crop[plane] / crop.max()) for plane in planes] for crop in beads.crops[:_MAX_FITTED]]
    )


def plot(beads: Beads, path: Path) -> float:
    """Save the plot. Returns the RMS error of the fitted depths, in nm."""
    psf, (depths, fitted) = beads.psf, fitted_depths(beads)
    figure = Figure((12, 7.5), layout="constrained")
    top, bottom = np.ravel(np.asarray(figure.subfigures(2, height_ratios=(1, 1.2))))
    spline, side = psf.spline_at(0, 0), beads.crops.shape[2]
    for (measured, model), z in zip(top.subplots(2, _SHOWN).T, np.linspace(*psf.z_range, _SHOWN), strict=True):
        plane, image = round(z / (psf.step_nm or 1)), np.zeros((side, side), np.float32)
        splines.draw(image, spline, np.array([[side // 2, side // 2, plane * (psf.step_nm or 1), 1.0]]))
        for axes, pixels in ((measured, beads.crops[0, beads.crops.shape[1] // 2 + plane]), (model, image)):
            axes.imshow(pixels[5:-4, 5:-4], "inferno")
            axes.set(xticks=[], yticks=[])
        measured.set_title(f"{plane * (psf.step_nm or 1):.0f} nm", fontsize=10)
    top.axes[0].set_ylabel("first bead")
    top.axes[_SHOWN].set_ylabel("PSF")
    widths, found, errors = bottom.subplots(1, 3)
    widths.plot(depths, psf.widths_px(depths) * psf.pixel_size_nm, label=["x", "y"])
    widths.set(xlabel="z (nm)", ylabel="σ of the PSF's core (nm)")
    widths.legend(frameon=False)
    found.plot(depths, depths, "k--", depths, fitted.T, ".", linewidth=0.8)
    found.set(xlabel="z of the plane (nm)", ylabel=f"fitted z (nm), {len(fitted)} of {len(beads.crops)} beads")
    errors.plot(depths, (fitted - depths).T, ".-", linewidth=0.6)
    errors.set(xlabel="z of the plane (nm)", ylabel="error (nm)")
    figure.savefig(path, dpi=100)
    return float(np.sqrt(np.mean((fitted - depths) ** 2)))
