"""Small ONNX files that rtcontrol did not export."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_graph(path, nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"names": "bead"})
    onnx.save(model, path)
    return path


def write_negation(path, axes, inputs=("images",), element=TensorProto.FLOAT):
    """Its outputs are its input and its input's negative."""
    given = [helper.make_tensor_value_info(name, element, axes) for name in inputs]
    results = [helper.make_tensor_value_info(name, element, axes) for name in ("same", "negative")]
    nodes = [helper.make_node("Identity", inputs[:1], ["same"]), helper.make_node("Neg", inputs[-1:], ["negative"])]
    return write_graph(path, nodes, given, results)


def write_convolution(path, inputs, outputs):
    weights = np.random.default_rng(0).normal(size=(outputs, inputs, 3, 3)).astype(np.float32)
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, inputs, "rows", "columns"])
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, outputs, "rows", "columns"])
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    return write_graph(path, [node], [given], [result], [numpy_helper.from_array(weights, "w")])


def write_nonzero(path):
    """Its output's shape depends on its input's values."""
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None])
    result = helper.make_tensor_value_info("y", TensorProto.INT64, [1, None])
    nodes = [helper.make_node("Relu", ["x"], ["positive"]), helper.make_node("NonZero", ["positive"], ["y"])]
    return write_graph(path, nodes, [given], [result])
