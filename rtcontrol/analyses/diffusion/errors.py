"""The reasons why D cannot be measured in a clip."""

from rtcontrol.interfaces.errors import InputError

NO_BEADS = "No moving particles stand out of the noise. Check the focus, the light and the concentration."
FAR_APART = (
    "The frames are too far apart to correlate, or hold no particles: nothing in one is found again in the next. "
    "Film faster, or slow the flow."
)
TOO_STILL = (
    "The particles diffuse too little in this clip to be told from the background or the flow. "
    "Film for longer, or at a higher magnification."
)


class UnmeasurableError(InputError):
    """The input is valid, but gives no reliable diffusion coefficient."""
