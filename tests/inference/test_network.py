"""Any ONNX file with one input can be run."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import write_negation

from rtcontrol.inference.network import Network
from rtcontrol.interfaces.errors import InputError


@pytest.mark.parametrize("axes", [[1, None, None], [1, "side", "side"], [1, "height", None]])
def test_dynamic_axes_may_be_unnamed_or_share_a_name(tmp_path, axes):
    network = Network(write_negation(tmp_path / "a.onnx", axes), "cpu")
    assert (network.input_shape, network.input_dtype) == ((1, None, None), np.float32)
    assert network.metadata == {"names": "bead"}
    for shape in [(1, 4, 4), (1, 3, 5)]:
        tensor = np.random.default_rng(0).random(shape, np.float32)
        np.testing.assert_array_equal(network.run_all(tensor), [tensor, -tensor])
        np.testing.assert_array_equal(network.run(tensor), tensor)


def test_the_signature_names_the_input_and_the_outputs(tmp_path):
    network = Network(write_negation(tmp_path / "a.onnx", [1, 3], element=TensorProto.DOUBLE))
    assert network.signature == "Its input is images [1, 3], and its outputs are same [1, 3], negative [1, 3]."
    assert network.input_dtype == np.float64


def test_errors_name_the_file_and_the_cause(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    for name in ("text.onnx", "missing.onnx"):
        with pytest.raises(InputError, match=f"{name} is not an ONNX model"):
            Network(tmp_path / name)
    with pytest.raises(InputError, match=r"two\.onnx has 2 inputs \(a \[1\], b \[1\]\)"):
        Network(write_negation(tmp_path / "two.onnx", [1], inputs=("a", "b")))
    with pytest.raises(InputError, match=r"fixed\.onnx cannot run on an input of shape \[2, 2\].*images \[1, 3\]"):
        Network(write_negation(tmp_path / "fixed.onnx", [1, 3])).run(np.zeros((2, 2), np.float32))
