"""Open whatever the setting `model` names: the project's model, another tool's, a taught one or a function."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rtcontrol.analyses.particles import spec
from rtcontrol.analyses.particles.external.function import FunctionModel, is_function
from rtcontrol.analyses.particles.external.search import ExternalSearch
from rtcontrol.analyses.particles.search import Search
from rtcontrol.inference.network import Network
from rtcontrol.inference.session import Model, Provider
from rtcontrol.inference.shipped import model_path
from rtcontrol.interfaces.model_card import METADATA_KEY

ModelSource = str | Path | Callable[..., Any]


def open_search(model: ModelSource, provider: Provider, threads: int, refine: bool) -> Search | ExternalSearch:
    if callable(model) or is_function(str(model)):
        return ExternalSearch(FunctionModel(model if callable(model) else str(model)), refine)
    if (path := model_path(str(model))).suffix.lower() == ".json":
        from rtcontrol.analyses.particles.taught.templates import TemplateModel, Templates

        return ExternalSearch(TemplateModel(Templates.read(path), path.stem), refine)
    if path == Path(model):  # not a shipped model
        from rtcontrol.analyses.particles.external.description import onnx_file
        from rtcontrol.analyses.particles.external.network import external_network

        if METADATA_KEY not in (network := Network(onnx_file(path), provider, threads)).metadata:
            return ExternalSearch(external_network(network, path), refine)
    own = Model(str(model), spec.TASK, provider, threads)
    return Search(own, spec.DetectorSpec.of(own.card, str(model)))
