"""The errors that are shown to users as a message, without a traceback."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names it, the cause and the remedy."""


class StateError(RuntimeError):
    """A valid request that the rig's present state does not allow."""
