"""Three detectors that a lab might bring, each holding a pattern in the demo, and the time that rtcontrol adds.

The two networks are trained here with plain PyTorch on simulated frames, and know nothing of rtcontrol.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import cv2
import numpy as np
import torch
from peers import machine
from torch import nn
from torch.nn import functional

from rtcontrol import Simulation
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World
from rtcontrol_models.tables import markdown

SIDE_PX, CELL_PX, RADIUS_PX = 128, 8, 20.0
FUNCTION = f"{Path(__file__).parents[1]}/examples/own_detector/rings.py:detect"


def block(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def cell_centres(grid, cell_px):
    """(2, rows, columns): x and y, with pixel centres at integers."""
    axes = (torch.arange(grid.shape[axis]) for axis in (-1, -2))
    return (torch.stack(torch.meshgrid(*axes, indexing="xy")) + 0.5) * cell_px - 0.5


class Yolo(nn.Module):
    """It gives (1, 4 + classes, anchors), like YOLOv8."""

    keys = 'output = "yolov8"\nclasses = ["swimmer"]\nnormalise = "zscore"\nsize_px = [512, 512]\nthreshold = 0.5\n'

    def __init__(self):
        super().__init__()
        layers = block(1, 8, 2), block(8, 16, 2), block(16, 32, 2), block(32, 32), block(32, 32), block(32, 32)
        self.body = nn.Sequential(*layers, nn.Conv2d(32, 5, 1))

    def forward(self, image):
        raw = self.body(image)
        centres = cell_centres(raw, CELL_PX) + 0.5 + CELL_PX * raw[:, :2]
        return torch.cat([centres, 2 * RADIUS_PX * raw[:, 2:4].exp(), raw[:, 4:].sigmoid()], dim=1).flatten(2)

    def loss(self, images, offsets):
        raw, offsets = self.body(images), functional.avg_pool2d(offsets, CELL_PX)
        near = offsets.norm(dim=1) < CELL_PX
        errors = (raw[:, :2] - offsets / CELL_PX).abs().sum(dim=1) + raw[:, 2:4].abs().sum(dim=1)
        return 10 * functional.binary_cross_entropy_with_logits(raw[:, 4], near.float()) + errors[near].mean()


class UNet(nn.Module):
    """It gives the logits of a heat map, at half the resolution."""

    keys = 'output = "heatmap"\nactivation = "sigmoid"\nnormalise = "zscore"\n'

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(1, 8, 2), block(8, 16, 2), block(16, 32, 2)])
        self.bottom = nn.Sequential(block(32, 32), block(32, 32), block(32, 16))
        self.up, self.head = nn.ModuleList([block(32, 8), block(16, 8)]), nn.Conv2d(8, 1, 1)
        nn.init.constant_(self.head.bias, -4)

    def forward(self, x):
        skips = [x := down(x) for down in self.down]
        x = self.bottom(x)
        for up, skip in zip(self.up, skips[-2::-1], strict=True):
            x = up(torch.cat([functional.interpolate(x, scale_factor=2.0), skip], dim=1))
        return self.head(x)

    def loss(self, images, offsets):
        heat = functional.avg_pool2d((-offsets.square().sum(dim=1, keepdim=True) / 50).exp(), 2)
        return functional.binary_cross_entropy_with_logits(self(images), heat)


def training_frames(count):
    """Standardised frames of other seeds than the demo's, and each pixel's offset to the nearest swimmer."""
    images, offsets = [], []
    for seed in range(count):
        world = World(SimulatedSettings(seed=1000 + seed, swimmers=3 + seed % 16, tracers=8))
        frame = torch.from_numpy(world.expose(0.01).astype(np.float32))
        swimmers = [(each["x_um"], each["y_um"]) for each in world.particles() if each["class"] == "ring"]
        vectors = torch.tensor(swimmers)[..., None, None] / world.sensor.pixel_size_um - cell_centres(frame, 1)
        nearest = vectors.square().sum(dim=1, keepdim=True).min(dim=0, keepdim=True).indices
        images.append((frame[None] - frame.mean()) / frame.std())
        offsets.append(vectors.take_along_dim(nearest, dim=0)[0])
    return torch.cat([torch.stack(images), torch.stack(offsets)], dim=1)


def trained(kind, frames, steps, folder):
    """The ONNX file, with its keys beside it."""
    torch.manual_seed(0)
    network, rng, path = kind(), np.random.default_rng(0), folder / f"{kind.__name__}.onnx"
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in range(steps):
        places = rng.integers(0, (len(frames), 512 - SIDE_PX, 512 - SIDE_PX), (8, 3))
        batch = torch.stack([frames[n, :, y : y + SIDE_PX, x : x + SIDE_PX] for n, y, x in places])
        optimiser.zero_grad()
        network.loss(batch[:, :1], batch[:, 1:]).backward()
        optimiser.step()
        schedule.step()
    axes = {"image": {2: "height", 3: "width"}} if kind is UNet else None
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(), (frames[:1, :1],), path, dynamo=False, input_names=["image"], dynamic_axes=axes
        )
    Path(f"{path}.toml").write_text(kind.keys)
    return str(path)


def held_nm(model, refine=False, frame_ms=5):
    """The true RMS distance of nine swimmers from their targets, once the grid has formed."""
    simulation = Simulation(seed=1, frame_ms=frame_ms, analyzer={"model": model, "refine": refine})
    simulation.set_pattern(shape="grid", count=9, spacing_um=5)
    simulation.run(5)
    return 1000 * simulation.run(2).rms_error_um()


def added_ms(model):
    """The median time of `Analyzer.analyse` at 512², less that of the network or the function alone."""
    simulation = Simulation(seed=1, analyzer={"model": model})
    own, times = simulation.analyzer._detector.model, []

    def timed(owner, name, sign):
        inner = getattr(owner, name)

        def call(*arguments, **keywords):
            start = time.perf_counter()
            result = inner(*arguments, **keywords)
            times[-1] += sign * (time.perf_counter() - start)
            return result

        setattr(owner, name, call)

    timed(simulation.analyzer, "analyse", 1)
    timed(*((own, "_function") if model == FUNCTION else (own._network, "run_all")), -1)
    for _ in range(200):
        times.append(0)
        simulation.step()
    return 1000 * np.median(times)


def main(folder):
    cv2.setNumThreads(1)
    frames = training_frames(40)
    models = {kind.__name__: trained(kind, frames, 1200, folder) for kind in (Yolo, UNet)} | {"function": FUNCTION}
    rows = [
        [name, f"{held_nm(model):.0f}", f"{held_nm(model, True):.0f}", f"{added_ms(model):.2f}"]
        for name, model in models.items()
    ]
    print(f"On {machine()}\n")
    print(markdown(["Detector", "Held to, nm", "With refine", "ms added"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
