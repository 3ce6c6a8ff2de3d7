"""Export a torch model to ONNX, check that the outputs agree, and read its weights back."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.model_card import METADATA_KEY, ModelCard
from rtcontrol.storage.outputs import atomic_write
from rtcontrol_models.layers import fold_norms

_HALF = ".half"
_TOLERANCE = 2e-3  # of the largest output


class Companion(NamedTuple):
    """An extra network in the same file. The second axis of its input has a variable length."""

    name: str
    network: nn.Module
    sample: Array


def export(
    network: nn.Module, card: ModelCard, sample: Array, path: Path, companions: Sequence[Companion] = ()
) -> float:
    """Write a network for images of any size. Returns its largest difference from torch on `sample`.

    Weights are stored at half precision, which halves the file; all arithmetic stays in float32.
    """
    fold_norms(network)
    with torch.no_grad():
        for weight in nn.ModuleList([network, *(each.network for each in companions)]).parameters():
            weight.copy_(weight.half())
        expected = [network(torch.from_numpy(sample)).numpy()]
    last = expected[0].ndim - 1
    axes = {"image": {2: "rows", 3: "columns"}, "predictions": {last - 1: "cell_rows", last: "cell_columns"}}
    model, properties = _traced(network, torch.zeros(1, sample.shape[1], 64, 64), axes), {METADATA_KEY: card.to_json()}
    for companion in companions:
        part, given = companion.network, torch.from_numpy(companion.sample)
        expected.append(part(given).detach().numpy())
        graph = _traced(part, given[:, :2], {"items": {1: "count"}, "predictions": {0: "count"}}, fold=False)
        properties[f"{METADATA_KEY}.{companion.name}"] = base64.b64encode(graph.SerializeToString()).decode()
    helper.set_model_props(model, properties)
    with atomic_write(path) as partial:
        onnx.save(model, partial, format="protobuf")
        written = Model(str(partial), card.task, "cpu")
        outputs = [written.run(sample), *(written.companion(each.name)(each.sample) for each in companions)]
        differences = [float(np.abs(ours - theirs).max()) for ours, theirs in zip(outputs, expected, strict=True)]
        for difference, theirs in zip(differences, expected, strict=True):
            if not difference <= _TOLERANCE * np.abs(theirs).max():
                raise RuntimeError(f"The ONNX export differs from torch by {difference:.3g}. {path} was not written.")
    return max(differences)


def _traced(network: nn.Module, example: Tensor, axes: dict[str, dict[int, str]], fold: bool = True) -> onnx.ModelProto:
    """`axes` names the input, the output and their dynamic axes. Constant folding renames indexed weights."""
    traced, (given, result) = io.BytesIO(), axes
    with warnings.catch_warnings():
        # The newer exporter needs onnxscript and renames the weights, which `read_weights` relies on.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (example,),
            traced,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            do_constant_folding=fold,
            input_names=[given],
            output_names=[result],
            dynamic_axes=axes,
        )
    model = onnx.load_from_string(traced.getvalue())
    _pad_channels(model.graph)
    _store_as_half(model.graph, {name for name, _ in network.named_parameters()})
    return model


def _pad_channels(graph: onnx.GraphProto) -> None:
    """Pad with zeros the input channels of the convolutions that the WebGPU provider computes wrongly."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type != "Conv" or len(shapes.get(node.input[1], ())) != 4:
            continue
        outputs, inputs = shapes[node.input[1]][:2]
        values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if values["group"] > 1 or values["kernel_shape"] == values["strides"] == [1, 1]:  # these use other kernels
            continue
        if inputs > 3 and inputs % 3 == 0 and inputs % 4 != 0 and outputs % 4 == 0:
            pads = f"{node.name}/pads"
            graph.initializer.append(
                numpy_helper.from_array(np.array([0, 0, 0, 0, 0, -inputs % 4, 0, 0], np.int64), pads)
            )
            for slot in (0, 1):  # the image and the weights
                padded = f"{node.name}/padded_{slot}"
                graph.node.insert(index, helper.make_node("Pad", [node.input[slot], pads], [padded]))
                node.input[slot] = padded


def _store_as_half(graph: onnx.GraphProto, names: set[str]) -> None:
    for tensor in graph.initializer:
        name = tensor.name
        if name in names:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), name + _HALF))
            graph.node.insert(0, helper.make_node("Cast", [name + _HALF], [name], to=onnx.TensorProto.FLOAT))


def read_weights(path: Path) -> dict[str, Tensor]:
    """The parameters of an exported network, under the names that they have after `fold_norms`."""
    model = onnx.load(path, format="protobuf")
    graphs = {"": model.graph}
    for entry in model.metadata_props:
        if entry.key.startswith(f"{METADATA_KEY}."):
            graphs[f"{entry.key.partition('.')[2]}."] = onnx.load_from_string(base64.b64decode(entry.value)).graph
    return {
        prefix + tensor.name.removesuffix(_HALF): torch.from_numpy(numpy_helper.to_array(tensor).astype(np.float32))
        for prefix, graph in graphs.items()
        for tensor in graph.initializer
        if tensor.name.endswith(_HALF)
    }
