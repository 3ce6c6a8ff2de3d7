"""Other tools' ONNX files as the detector. benchmarks/ultralytics_peer.py checks real Ultralytics exports."""

import numpy as np
import onnx
import pytest
import yaml
from onnx import helper, numpy_helper
from scipy.special import logit

from rtcontrol import Detector, InputError

CENTRES = np.array([[30.3, 40.6], [100.7, 25.2], [170.1, 70.8]])
DISTANCES = np.hypot(*(np.indices((100, 200))[::-1].T[:, :, None] - CENTRES).T).min(axis=0)
FRAME = (500 + 1000 * np.exp(-(DISTANCES**2) / 32)).astype(np.uint16)
GREY = (FRAME // 8).astype(np.uint8)


def save(path, nodes, shape, constants, outputs=("out",), keys=None, dtype=np.float32, **metadata):
    given = helper.make_tensor_value_info("image", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "g", [given], [onnx.ValueInfoProto(name=name) for name in outputs], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path / "net.onnx")
    if keys is not None:
        (path / "net.onnx.toml").write_text(keys)
    return str(path / "net.onnx")


def linear(path, keys, shape=(1, 1, "h", "w"), gain=1.0, offset=0.0, stride=1):
    """A network that scales its input. `gain` and `offset` may have a value for each output channel."""
    nodes = [
        helper.make_node("AveragePool", ["image"], ["a"], kernel_shape=[stride] * 2, strides=[stride] * 2),
        helper.make_node("Mul", ["a", "gain"], ["b"]),
        helper.make_node("Add", ["b", "offset"], ["out"]),
    ]
    constants = {"gain": np.float32(gain).reshape(-1, 1, 1), "offset": np.float32(offset).reshape(-1, 1, 1)}
    return save(path, nodes, shape, constants, keys=keys)


def assert_found(found, atol=0.2):
    np.testing.assert_allclose(found.centres[np.argsort(found.centres[:, 0])], CENTRES, atol=atol)


@pytest.mark.parametrize("output", ["heatmap", "mask"])
@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ("", {}),
        ('normalise = "minmax"', {"stride": 2}),
        ("normalise = [500, 1500]", {"shape": (1, 1, 64, 64)}),  # tiles
        ("normalise = [500, 1500]", {"shape": (1, 1, 48, 256), "stride": 2}),  # tiles and padding
        ('normalise = "none"\nactivation = "sigmoid"', {"gain": 0.005, "offset": -5}),
        ('normalise = "zscore"', {"gain": 0.1}),
        ('normalise = "8bit"\nactivation = "softmax"', {"gain": [0, 5], "offset": [2.5, 0]}),
        ('classes = ["", "cell", "background"]', {"shape": (1, 3, None, None)}),
        ("", {"shape": (1, "h", "w", 1)}),
    ],
)
def test_image_outputs_give_the_centres(tmp_path, output, keys, options):
    detector = Detector(linear(tmp_path, f'output = "{output}"\n{keys}', **options))
    assert_found(detector(FRAME), 0.25 * options.get("stride", 1))
    assert len(detector.classes) == 1


def test_a_network_of_bright_particles_can_take_the_negative(tmp_path):
    found = Detector(linear(tmp_path, 'output = "mask"\ninvert = true'))(2000 - FRAME)
    assert_found(found)
    assert (found.contrasts == -1).all()


def test_labels_from_a_network_that_takes_bytes(tmp_path):
    nodes = [helper.make_node("Cast", ["image"], ["a"], to=6), helper.make_node("Div", ["a", "level"], ["out"])]
    keys = 'output = "labels"\nnormalise = "none"'
    assert_found(Detector(save(tmp_path, nodes, ("h", "w"), {"level": np.int32(120)}, keys=keys, dtype="u1"))(GREY))


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_bioimageio_description_is_enough(tmp_path, version):
    linear(tmp_path, None, gain=5, offset=-2.5)
    key, axes = ("name", "bcyx") if version == "0.4" else ("id", [{"type": "batch"}, {"type": "channel"}])
    given = {"axes": axes, "shape": {"min": [1, 1, 48, 48], "step": [0, 0, 16, 16]}}
    result = {"axes": axes, "shape": {"reference_tensor": "input", "scale": [1] * 4, "offset": [0] * 4}}
    if version == "0.5":
        axes[1]["channel_names"] = ["foreground"]
        axes += [{"type": "space", "id": axis, "size": {"min": 48, "step": 16}} for axis in "yx"]
        given, result = {"axes": axes}, {"axes": axes}
    given["preprocessing"] = [
        {key: "ensure_dtype", "kwargs": {"dtype": "float32"}},
        {key: "scale_range", "kwargs": {"min_percentile": 5, "max_percentile": 99.9}},
        {key: "clip", "kwargs": {"min": 0, "max": 1}},
    ]
    result["postprocessing"] = [{key: "sigmoid"}]
    rdf = {"inputs": [given], "outputs": [result], "weights": {"onnx": {"source": "net.onnx"}}}
    (tmp_path / "rdf.yaml").write_text(yaml.safe_dump(rdf))
    for name in ("rdf.yaml", "net.onnx"):
        assert_found(Detector(str(tmp_path / name))(FRAME))
    given["preprocessing"].append({key: "custom"})
    (tmp_path / "rdf.yaml").write_text(yaml.safe_dump(rdf))
    with pytest.raises(InputError, match=r"rdf\.yaml: The preprocessing custom is not supported"):
        Detector(str(tmp_path / "rdf.yaml"))


# In a 128² input, the frame is scaled by 0.64 and lies 32 px from the top. Boxes have pixel corners at integers.
BOXES = np.column_stack([(CENTRES + 0.5) * 0.64 + (0, 32), np.full((3, 2), 12.8)])
NAMES = {"stride": 32, "names": {0: "dust", 1: "cell"}}


def constant(path, *tables, **others):
    nodes = [helper.make_node("Identity", [f"c{n}"], [f"out{n}"]) for n in range(len(tables))]
    constants = {f"c{n}": np.float32(table)[None] for n, table in enumerate(tables)}
    return save(path, nodes, (1, 3, 128, 128), constants, [node.output[0] for node in nodes], **others)


def rows(*columns, duplicates=False):
    table = np.column_stack([np.broadcast_to(each, (3, np.shape(each)[-1])) for each in columns])
    return np.vstack([table, *([table * 0.999] * duplicates), np.zeros((50, table.shape[1]))])


def grid():
    cells = np.full((5, 7, 4, 4), -9.0)
    for box in BOXES:
        cell, fraction = np.divmod(box[:2] / 32, 1)
        sizes = np.log(box[2:] / 32 / (3.42, 4.41))
        cells[1, :, int(cell[1]), int(cell[0])] = [*logit(fraction), *sizes, logit(0.9), -9, 9]
    return cells.reshape(35, 4, 4)


def prototypes():
    """One prototype is positive within 6.4 px of each centre."""
    places = (np.indices((32, 32))[::-1].T[:, :, None] + 0.5) * 4
    return np.stack([np.zeros((32, 32)), 6.4 - np.hypot(*(places - BOXES[:, :2]).T).min(axis=0)])


CORNERS = np.hstack([BOXES[:, :2] - 6.4, BOXES[:, :2] + 6.4])
LARGE = BOXES + np.array([1, 1, 6, 6])  # so that only the mask gives the right centre
LAYOUTS = {
    "detect": ([rows(BOXES, [0.1, 0.9], duplicates=True).T], {"task": "detect", **NAMES}),
    "pose": ([rows(BOXES, [0.1, 0.9], [50, 50, 1]).T], {"task": "pose", **NAMES}),
    "obb": ([rows(BOXES * (1, 1, 0.5, 1), [0.1, 0.9], [0.3]).T], {"task": "obb", **NAMES}),
    "segment": ([rows(LARGE, [0.1, 0.9], [3, 1]).T, prototypes()], {"task": "segment", **NAMES}),
    "end2end": ([rows(CORNERS, [0.9, 1])], {"task": "detect", "end2end": True, **NAMES}),
    "nms": ([rows(CORNERS, [0.9, 1])], {"task": "detect", "args": {"nms": True}, **NAMES}),
    "end2end obb": ([rows(BOXES * (1, 1, 0.5, 1), [0.9, 1, 0.3])], {"task": "obb", "end2end": True, **NAMES}),
    "rtdetr": ([rows(BOXES / 128, [0.9, 1])], {"task": "detect", "head": "RTDETRDecoder", **NAMES}),
    "yolov5": ([rows(BOXES, [0.9, 0, 1], duplicates=True)], NAMES),
    "yolov2": ([grid()], {"keys": 'output = "yolov2"\nclasses = ["dust", "cell"]'}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_boxes_come_back_in_the_frames_pixels(tmp_path, name):
    tables, metadata = LAYOUTS[name]
    detector = Detector(constant(tmp_path, *tables, **metadata))
    found = detector(GREY)
    assert_found(found, 0.3 if name == "segment" else 1e-3)
    assert [detector.classes[each] for each in found.labels] == ["cell"] * 3
    np.testing.assert_allclose([found.radii, found.confidence], [[10] * 3, [0.9] * 3], rtol=0.05)
    np.testing.assert_allclose(found.angles, 0.3 - np.pi / 2 if "obb" in name else np.nan, atol=1e-4)
    detector.threshold = 0.95
    assert not len(detector(GREY).centres)


def test_an_unknown_layout_is_refused_with_its_shapes_and_the_keys(tmp_path):
    with pytest.raises(InputError, match=r"image \[1, 3, 128, 128\].*\[1, 5, 9\].*net\.onnx\.toml, with `output ="):
        Detector(constant(tmp_path, np.zeros((5, 9))))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('output = "yolov8"', "do not fit the `output` yolov8"),
        ('output = "yolov2"', "do not fit the `output` yolov2"),
        ('output = "mask"\nclasses = ["a", "b"]', "`classes` must name each of 1 channels"),
        ('output = "mask"\naxes = "yx"', "`axes` gives the order"),
        ('output = "mask"\nnormalize = "none"', r"net\.onnx\.toml: normalize: unknown key"),
        ('output = "mask"', 'no probability. Add `activation = "sigmoid"`'),
    ],
)
def test_keys_that_do_not_fit_are_refused(tmp_path, keys, cause):
    with pytest.raises(InputError, match=cause):
        Detector(linear(tmp_path, keys, gain=10, offset=-5))(FRAME)
