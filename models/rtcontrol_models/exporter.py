"""Between torch and ONNX files: write a model, prove that it agrees, and read its weights back."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.model_card import METADATA_KEY, ModelCard
from rtcontrol.storage.outputs import replacing
from rtcontrol_models.layers import fold_norms

_HALF = ".half"
_TOLERANCE = 2e-3  # of the largest output


def export(network: nn.Module, card: ModelCard, sample: Array, path: Path) -> float:
    """Write a network for images of any size. Returns its largest difference from torch on `sample`.

    Weights are stored at half precision, which halves the file; all arithmetic stays in float32.
    """
    fold_norms(network)
    with torch.no_grad():
        for weight in network.parameters():
            weight.copy_(weight.half())
        expected = network(torch.from_numpy(sample)).numpy()
    traced = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter needs onnxscript and renames the weights, which `read_weights` relies on.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(1, sample.shape[1], 64, 64),),
            traced,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=["predictions"],
            dynamic_axes={
                "image": {2: "rows", 3: "columns"},
                "predictions": {expected.ndim - 2: "cell_rows", expected.ndim - 1: "cell_columns"},
            },
        )
    model = onnx.load_from_string(traced.getvalue())
    _store_as_half(model.graph, {name for name, _ in network.named_parameters()})
    helper.set_model_props(model, {METADATA_KEY: card.to_json()})
    with replacing(path) as partial:
        onnx.save(model, partial, format="protobuf")
        difference = float(np.abs(Model(str(partial), card.task, "cpu").run(sample) - expected).max())
        if not difference <= _TOLERANCE * np.abs(expected).max():
            raise RuntimeError(f"The ONNX export differs from torch by {difference:.3g}, so {path} was not written.")
    return difference


def _store_as_half(graph: onnx.GraphProto, names: set[str]) -> None:
    for tensor in graph.initializer:
        name = tensor.name
        if name in names:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), name + _HALF))
            graph.node.insert(0, helper.make_node("Cast", [name + _HALF], [name], to=onnx.TensorProto.FLOAT))


def read_weights(path: Path) -> dict[str, Tensor]:
    """The parameters of an exported network, under the names that they have after `fold_norms`."""
    return {
        tensor.name.removesuffix(_HALF): torch.from_numpy(numpy_helper.to_array(tensor).astype(np.float32))
        for tensor in onnx.load(path, format="protobuf").graph.initializer
        if tensor.name.endswith(_HALF)
    }
