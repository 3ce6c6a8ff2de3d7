"""The command that turns the laser off without going through the API."""

from rtcontrol.interfaces.errors import StateError


def disarm() -> None:
    """Turn off the laser of every service that you are running, even if its API is down."""
    from concurrent.futures import ThreadPoolExecutor

    from rtcontrol.pipeline.live.orders import request
    from rtcontrol.transport.instance import Instance

    instances = Instance.running()
    if not instances:
        raise StateError("No rtcontrol service of this user is running.")
    with ThreadPoolExecutor(len(instances)) as pool:  # at once, so that a frozen one delays no other
        answers = {each.folder.name: pool.submit(request, each, "disarm") for each in instances}
    silent = [name for name, answer in answers.items() if answer.exception()]
    for name in answers.keys() - silent:
        print(f"{name}: {answers[name].result()['laser']}")
    if silent:
        raise StateError(f"No answer from {', '.join(silent)}. Its light is off for as long as it does not answer.")
