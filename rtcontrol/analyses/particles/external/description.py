"""How to feed and read another tool's ONNX file: from its metadata, a bioimage.io `rdf.yaml`, or a few keys."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from rtcontrol.inference.network import Network
from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.interfaces.validation import Strict, validated
from rtcontrol.storage.toml import read_toml

MAP_OUTPUTS = ("heatmap", "mask", "labels")
_VOC_ANCHORS = [(1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52)]
_Axes = Annotated[str, Field(pattern="^[bcyxz]{2,5}$")]
_Pair = tuple[float, float]


class Step(Strict):
    """One step of preprocessing, as bioimage.io defines it. A list has a value for each channel."""

    id: Literal["scale_range", "scale_linear", "zero_mean_unit_variance", "clip", "eight_bits"]
    percentiles: _Pair = (0, 100)
    gain: float | list[float] = 1
    offset: float | list[float] = 0
    limits: tuple[float | None, float | None] = (None, None)


class Description(Strict):
    """The keys of `NAME.onnx.toml`."""

    version: Literal[1] = 1
    output: Literal["heatmap", "mask", "labels", "yolov2", "yolov5", "yolov8", "end2end", "rtdetr"]
    task: Literal["detect", "obb", "segment", "pose"] = "detect"
    classes: list[str] | None = Field(None, min_length=1, max_length=1000)
    threshold: float | None = Field(None, gt=0, lt=1)
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    normalise: Literal["percentile", "minmax", "zscore", "8bit", "none"] | _Pair | list[Step] | None = None
    percentiles: _Pair = (1, 99.8)
    invert: bool = False
    axes: _Axes | None = None
    output_axes: _Axes | None = None
    multiple: int = Field(32, ge=1, le=1024)
    minimum_px: int = Field(0, ge=0, le=8192)
    size_px: tuple[Annotated[int, Field(ge=16, le=8192)], Annotated[int, Field(ge=16, le=8192)]] | None = None
    anchors: list[_Pair] = Field(_VOC_ANCHORS, min_length=1)

    @property
    def steps(self) -> list[Step]:
        normalise = self.normalise or ("percentile" if self.output in MAP_OUTPUTS else "8bit")
        if isinstance(normalise, list):
            return normalise
        if isinstance(normalise, tuple):
            gain = 1 / (normalise[1] - normalise[0] or 1)
            return [Step(id="scale_linear", gain=gain, offset=-gain * normalise[0])]
        return {
            "percentile": [Step(id="scale_range", percentiles=self.percentiles)],
            "minmax": [Step(id="scale_range")],
            "zscore": [Step(id="zero_mean_unit_variance")],
            # The YOLOv2 files of the ONNX model zoo take 0 to 255.
            "8bit": [Step(id="eight_bits"), Step(id="scale_linear", gain=255 if self.output == "yolov2" else 1)],
            "none": [],
        }[normalise]


def keys_file(onnx: Path) -> Path:
    return onnx.with_name(f"{onnx.name}.toml")


def onnx_file(path: Path) -> Path:
    """The file itself, or the ONNX weights that a bioimage.io description names."""
    if path.suffix not in (".yaml", ".yml"):
        return path
    source = _onnx_source(_read_yaml(path))
    if not source or not (path.parent / Path(source).name).is_file():
        lacks = f"names {source}, which is not in its folder" if source else "names no ONNX weights"
        raise InputError(f"{path} {lacks}. Download the model's whole package with ONNX weights, and unpack it.")
    return path.parent / Path(source).name


def describe(network: Network, given: Path) -> Description:
    """The keys in the TOML file override what the metadata or the bioimage.io description say."""
    keys, path = _from_ultralytics(network.metadata), network.path
    for rdf in (given,) if given != path else (path.with_name("rdf.yaml"), path.with_name("bioimageio.yaml")):
        if rdf.is_file() and Path(_onnx_source(table := _read_yaml(rdf))).name == path.name:
            with error_prefix(rdf):
                keys = _from_bioimageio(table)
    keys |= read_toml(keys_file(path)) if keys_file(path).exists() else {}
    if "output" not in keys:
        raise InputError(
            f"{path.name} is not an rtcontrol model, and its layout is unknown. {network.signature} "
            f'Describe it in {keys_file(path)}, with `output = "heatmap"` or else "mask", "labels", "yolov2", "yolov5" '
            'or "yolov8"; `normalise = "percentile"` or else "minmax", "zscore", "8bit", "none" or [low, high]; and '
            '`activation = "sigmoid"` or "softmax" if it gives logits.'
        )
    with error_prefix(keys_file(path) if keys_file(path).exists() else given):
        return validated(Description, keys)


def _from_ultralytics(metadata: Mapping[str, str]) -> dict[str, Any]:
    if not {"names", "stride"} <= metadata.keys():
        return {}
    try:
        names, size, arguments = (ast.literal_eval(metadata.get(key, "{}")) for key in ("names", "imgsz", "args"))
        keys = {"classes": list(names.values() if isinstance(names, dict) else names), "size_px": size or None}
    except (ValueError, SyntaxError, TypeError):
        return {}
    if "task" not in metadata:
        return keys | {"output": "yolov5"}
    end2end = metadata.get("end2end") == "True" or arguments.get("nms")
    rtdetr = "RTDETR" in (metadata.get("head", "") + metadata.get("description", "")).upper().replace("-", "")
    return keys | {"task": metadata["task"], "output": "rtdetr" if rtdetr else "end2end" if end2end else "yolov8"}


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None


def _onnx_source(table: Any) -> str:
    try:
        return str(table["weights"]["onnx"]["source"])
    except (KeyError, TypeError):
        return ""


def _from_bioimageio(table: dict[str, Any]) -> dict[str, Any]:
    """Reads formats 0.4 and 0.5. They do not say what an output means, so only a plain case gets an `output`."""
    try:
        (given,), result = table["inputs"], table["outputs"][0]
        keys = {"axes": _axes(given), "output_axes": _axes(result), **_sizes(given)}
        keys["normalise"] = [step for each in given.get("preprocessing", ()) for step in _steps(each)]
        for name in {_name(each) for each in result.get("postprocessing", ())} - {"ensure_dtype", "binarize"}:
            if name not in ("sigmoid", "softmax"):
                raise InputError(f"The postprocessing {name} is not supported.")
            keys["activation"] = name
        channel = next((each for each in result["axes"] if isinstance(each, dict) and each["type"] == "channel"), {})
        names, dtype = channel.get("channel_names", []), result.get("data_type") or result.get("data", {}).get("type")
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"It must describe one input image and an output image ({error!r}).") from None
    shape, at = result.get("shape"), _axes(result).find("c")
    # Format 0.4 gives the channels as a shape, or as a multiple of the input's one channel.
    count = len(names) or (1 if at < 0 else shape[at] if isinstance(shape, list) else 0)
    count = count or (shape["scale"][at] + 2 * shape["offset"][at] if isinstance(shape, dict) else 0)
    if "int" in (dtype or "") or count == 1 or "background" in names:
        keys["output"] = "labels" if "int" in (dtype or "") else "mask"
    return keys | ({"classes": names} if len(names) > 1 else {})


def _axes(tensor: dict[str, Any]) -> str:
    axes = tensor["axes"]
    letters = {"batch": "b", "channel": "c"}
    return axes if isinstance(axes, str) else "".join(letters.get(each["type"]) or each.get("id", "x") for each in axes)


def _sizes(tensor: dict[str, Any]) -> dict[str, int]:
    """A valid side is `min` plus a multiple of `step`."""
    at = _axes(tensor).index("x")
    size = tensor["shape"] if "shape" in tensor else tensor["axes"][at]["size"]
    if not isinstance(size, dict):
        return {}
    minimum, step = (size[key][at] if "shape" in tensor else size[key] for key in ("min", "step"))
    return {"minimum_px": minimum, "multiple": step or 1}


def _name(step: dict[str, Any]) -> str:
    return str(step.get("id") or step["name"])


def _steps(step: dict[str, Any]) -> list[dict[str, Any]]:
    name, arguments = _name(step), step.get("kwargs") or {}
    if "mean" in arguments:  # fixed_zero_mean_unit_variance
        mean, deviation = (each if isinstance(each, list) else [each] for each in (arguments["mean"], arguments["std"]))
        return [
            {"id": "scale_linear", "offset": [-each for each in mean]},
            {"id": "scale_linear", "gain": [1 / each for each in deviation]},
        ]
    known = {
        "scale_range": {"percentiles": (arguments.get("min_percentile", 0), arguments.get("max_percentile", 100))},
        "scale_linear": {"gain": arguments.get("gain", 1), "offset": arguments.get("offset", 0)},
        "zero_mean_unit_variance": {},
        "clip": {"limits": (arguments.get("min"), arguments.get("max"))},
    }
    if name not in (*known, "ensure_dtype") or (name == "clip" and any("percentile" in key for key in arguments)):
        raise InputError(f"The preprocessing {name} is not supported.")
    return [{"id": name, **known[name]}] if name in known else []
