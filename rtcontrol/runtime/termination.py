"""Clean up on a termination signal, as on Ctrl-C, so that no worker or half-written file is left."""

import contextlib
import signal
import sys
from collections.abc import Iterator

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


@contextlib.contextmanager
def clean_termination(*others: signal.Signals) -> Iterator[None]:
    """The first such signal interrupts the block, and takes its usual effect once the block has cleaned up."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    numbers = (*STOP_SIGNALS, *others)  # nohup ignores SIGHUP, and that must stay so
    before = {each: signal.signal(each, interrupt) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
        if received:
            with contextlib.suppress(OSError):  # the terminal may be gone
                sys.stdout.flush()
            signal.raise_signal(received[-1])
