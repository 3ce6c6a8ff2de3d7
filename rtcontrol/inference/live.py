"""The networks of a live run. Opening a session can take seconds, so they stay open until the run ends.

This module does not import ONNX Runtime, which an analysis without a network never needs.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

Opened = TypeVar("Opened")


class Choice(NamedTuple):
    provider: str  # ONNX Runtime's name
    reason: str
    needs_attention: bool = False  # a GPU failed, or a software adapter is in use
    is_captured: bool = False  # all kernels are launched as one graph

    @property
    def uses_cuda_graph(self) -> bool:
        return self.is_captured and self.provider == "CUDAExecutionProvider"


class LiveNetworks:
    """Set `has_begun` after the warm-up. From then on, a new input shape runs on a session that exists."""

    def __init__(self) -> None:
        self.has_begun = False
        self.opened: dict[Hashable, Any] = {}

    @property
    def choice(self) -> Choice | None:
        """The choice of the first network that was opened, if there is one."""
        return next((each.choice for each in list(self.opened.values()) if hasattr(each, "choice")), None)

    def status(self) -> dict[str, Any]:
        """The inference stage's entries in `/status`."""
        if (choice := self.choice) is None:
            return {}
        return {
            "provider": choice.provider,
            "provider_reason": choice.reason,
            "provider_needs_attention": choice.needs_attention,
            "cuda_graph": choice.uses_cuda_graph,
        }


_runs: list[LiveNetworks] = []


@contextmanager
def live_networks() -> Iterator[LiveNetworks]:
    """Within this block, a network that is opened a second time uses the sessions of the first."""
    _runs.append(networks := LiveNetworks())
    try:
        yield networks
    finally:
        _runs.remove(networks)


def has_begun() -> bool:
    return any(run.has_begun for run in _runs)


def open_once(key: Hashable, open_new: Callable[[], Opened]) -> Opened:
    opened: dict[Hashable, Opened] = _runs[-1].opened if _runs else {}
    if key not in opened:
        opened[key] = open_new()
    return opened[key]
