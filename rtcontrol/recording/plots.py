"""A report's plots, as embedded images."""

import base64
import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MAX_POINTS = 4000


def picture(draw: Any, *arguments: Any) -> str:
    figure = Figure((6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes, *arguments)
    figure.savefig(png := io.BytesIO(), format="png", dpi=150)
    return base64.b64encode(png.getvalue()).decode()


def legend(axes: Axes, colours: dict[str, str]) -> None:
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    labels = [name.replace("$", r"\$") for name in colours]
    axes.legend(handles, labels, frameon=False, loc="upper left", bbox_to_anchor=(0, 1.1), ncols=4, fontsize=9)
