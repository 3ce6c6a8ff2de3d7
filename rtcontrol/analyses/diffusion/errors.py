"""The reasons why D cannot be measured in a clip."""

from rtcontrol.interfaces.errors import InputError

NO_BEADS = "No moving particles are visible above the noise. Check the focus, the light and the concentration."
FAR_APART = (
    "The frames are too far apart to correlate, or hold no particles: no frame resembles the next. "
    "The particles may blink. If they do not, film faster, or slow the flow."
)
TOO_SLOW = (
    "The particles diffuse too little in this clip to be separated from the background or the flow. "
    "They may be stuck or trapped. If they are free, film for longer, or at a higher magnification."
)
NO_DISPLACEMENT = (
    "This is not free diffusion: fine and coarse detail change equally fast. The particles are trapped, or they blink "
    "or flicker in place, or the image is speckle."
)
CURVED = (
    "No single D fits: the decay rate is not proportional to q². The particles may differ widely in size, be partly "
    "trapped or blink, or the video may be compressed too strongly."
)
CONFINED = (
    "This is not free diffusion: the particles spread more slowly at long times than at short ones. They are trapped "
    "or confined, or the stage shakes."
)
DIRECTED = (
    "This is not free diffusion: the particles spread faster at long times than at short ones. They swim, or the flow "
    "differs along the line of sight, or the video was smoothed over time."
)


class UnmeasurableError(InputError):
    """The input is valid, but gives no reliable diffusion coefficient."""


def unknown_scale(names: tuple[str, ...]) -> InputError:
    words = " or its ".join({"pixel_size_um": "pixel size", "fps": "frame rate"}[name] for name in names)
    options = " and ".join("--" + name.replace("_", "-") for name in names)
    return InputError(f"The video does not state its {words}. Give {options}.")
