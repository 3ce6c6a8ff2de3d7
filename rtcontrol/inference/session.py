"""An rtcontrol model: a network, its model card, and the companion networks in the same file."""

import base64
from collections.abc import Callable

from rtcontrol.inference.live import open_once
from rtcontrol.inference.network import Network
from rtcontrol.inference.providers import Provider as Provider
from rtcontrol.inference.providers import cpu_session
from rtcontrol.inference.shipped import model_path
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import METADATA_KEY, ModelCard


class Model(Network):
    """`name` is a shipped model's name or a file. With a `task`, a model for another task is refused."""

    def __init__(self, name: str, task: str | None, provider: Provider = "auto", threads: int = 1) -> None:
        super().__init__(model_path(name), provider, threads)
        self.card, self._threads = ModelCard.from_metadata(self.metadata, name, task), threads

    def companion(self, name: str) -> Callable[[Array], Array]:
        """Load another network from the file. It runs on the CPU, which is fastest for small inputs of varying size."""
        key = f"{METADATA_KEY}.{name}"
        try:
            graph = base64.b64decode(self.metadata[key])
            session = open_once((self.path, self._threads, key), lambda: cpu_session(graph, self._threads))
        except Exception:  # ONNX Runtime's errors have no other common base
            raise InputError(f"{self.path} is damaged: its {name} cannot be read.") from None
        input_name = session.get_inputs()[0].name
        return lambda tensor: session.run(None, {input_name: tensor})[0]
