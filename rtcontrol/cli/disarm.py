"""The command that turns the laser off without going through the API."""

import contextlib
import time

from rtcontrol.interfaces.errors import StateError

_CATCH_UP_WITHIN_S, _POLL_S = 1.0, 0.01


def disarm() -> None:
    """Turn off the laser of every service that you are running, even if its API is down."""
    from concurrent.futures import ThreadPoolExecutor

    from rtcontrol.runtime.live.messages import request
    from rtcontrol.transport.instance import Instance

    instances = Instance.running()
    if not instances:
        raise StateError("No rtcontrol service of this user is running.")
    with ThreadPoolExecutor(len(instances)) as pool:  # in parallel, so that a frozen service delays no other
        answers = {each.folder.name: pool.submit(request, each, "disarm") for each in instances}
    silent = [name for name, answer in answers.items() if answer.exception()]
    for name in answers.keys() - silent:
        print(f"{name}: {answers[name].result()['laser']}", flush=True)
    for instance in instances:
        if instance.folder.name not in silent and instance.url_file.exists():
            # Until the API has emptied its queue, it refuses a new arm request, which could be an old one.
            until_s = time.perf_counter() + _CATCH_UP_WITHIN_S
            with contextlib.suppress(TimeoutError):
                while not request(instance, "api_has_caught_up") and time.perf_counter() < until_s:
                    time.sleep(_POLL_S)
    if silent:
        raise StateError(f"No answer from {', '.join(silent)}. Its light is off for as long as it does not answer.")
