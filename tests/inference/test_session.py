"""Opening models."""

import json

import onnx
import pytest

from rtcontrol import Detector, InputError
from rtcontrol.inference.shipped import model_path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "is not an rtcontrol model"),
        ({"task": "speckle"}, "is a model for speckle"),
        ({"format_version": 99}, "has model format 99"),
        ({"spec": {}}, "is not an rtcontrol model"),
    ],
)
def test_somebody_elses_model_is_refused_by_name(tmp_path, change, cause):
    model = onnx.load(model_path("particles"))
    card = json.loads(model.metadata_props[0].value)
    onnx.helper.set_model_props(model, {"rtcontrol": json.dumps(card | change)} if change else {})
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(InputError, match=rf"other\.onnx {cause}"):
        Detector(str(tmp_path / "other.onnx"))


@pytest.mark.parametrize("content", [None, b"", b"text"])
def test_what_is_no_model_at_all_is_refused_by_name(tmp_path, content):
    if content is not None:
        (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"other\.onnx"):
        Detector(str(tmp_path / "other.onnx"))


def test_the_shipped_models_fit_their_budget():
    assert sum(path.stat().st_size for path in model_path("particles").parent.glob("*.onnx")) < 15e6
