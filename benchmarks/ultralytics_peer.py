"""Compare rtcontrol with Ultralytics on Ultralytics' own ONNX exports.

Ultralytics is under the AGPL, so it stays in an environment of its own, and no test needs it:

    python benchmarks/ultralytics_peer.py PYTHON_WITH_ULTRALYTICS

The networks are untrained. Their batch norms are fitted to the frame, so that their outputs depend on the image.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

EXPORTS = {
    "yolo11n": {},
    "yolov8n": {"dynamic": True},
    "yolo11n-obb": {},
    "yolo11n-seg": {},
    "yolo11n-pose": {},
    "yolo26n": {"nms": False},
    "yolo26n-obb": {"nms": False},
    "yolo26n-seg": {"nms": False},
}
SIZE_PX, COUNT = 320, 25


def export(folder):
    """Runs in Ultralytics' environment. Saves each export, and its predictions as rows of x, y and confidence."""
    import torch
    from ultralytics import YOLO
    from ultralytics.data.augment import LetterBox

    image = cv2.imread(str(folder / "frame.png"))
    letterboxed = LetterBox(SIZE_PX)(image=image)
    for name, options in EXPORTS.items():
        torch.manual_seed(0)
        model = YOLO(f"{name}.yaml")
        for layer in model.model.modules():
            layer.momentum = 1.0
        for branch in model.model.model[-1].cv2:  # small boxes
            bins = branch[-1].bias.data.view(4, -1)
            bins -= 1.5 * torch.arange(bins.shape[1])
        model.model.train()(torch.from_numpy(letterboxed).permute(2, 0, 1)[None] / 255)
        path = model.export(format="onnx", simplify=False, imgsz=SIZE_PX, **options)
        (found,) = YOLO(path).predict(
            image, imgsz=SIZE_PX, conf=1e-5, max_det=COUNT, agnostic_nms=True, rect=False, verbose=False
        )
        boxes = found.boxes if found.obb is None else found.obb
        centres = (boxes.xywh if found.obb is None else boxes.xywhr)[:, :2].numpy() - 0.5
        whole = ((boxes.xyxy > 0) & (boxes.xyxy < torch.tensor(image.shape[1::-1] * 2))).all(dim=1).numpy()
        if found.masks is not None:
            scale = max(image.shape) / SIZE_PX
            margins = (SIZE_PX - np.array(image.shape[1::-1]) / scale) / 2
            centres = [
                (np.argwhere(each).mean(axis=0)[::-1] + 0.5 - margins) * scale - 0.5
                for each in found.masks.data.numpy()
            ]
        (folder / f"{name}.json").write_text(json.dumps(np.column_stack([centres, boxes.conf])[whole].tolist()))


def main(python):
    from scipy.spatial import KDTree

    from rtcontrol import Detector, Simulation
    from rtcontrol_models.tables import markdown

    simulation, rows = Simulation(camera={"width_px": 320, "height_px": 224, "swimmers": 4}), []
    simulation.step()
    frame = cv2.normalize(simulation.frame, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    # An untrained network amplifies rounding errors, so the frame is one that shrinks to its input exactly.
    frame = frame.repeat(2, axis=0).repeat(2, axis=1)
    with tempfile.TemporaryDirectory() as folder:
        cv2.imwrite(f"{folder}/frame.png", frame)
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": folder}
        command = [python, Path(__file__).absolute(), "--export"]
        subprocess.run(command, cwd=folder, env=os.environ | offline, check=True, stdout=subprocess.DEVNULL)
        for name in EXPORTS:
            theirs = np.array(json.loads(Path(f"{folder}/{name}.json").read_text()))
            ours = Detector(f"{folder}/{name}.onnx", provider="cpu", threshold=0.9 * theirs[:, 2].min())(frame)
            distances, nearest = KDTree(ours.centres).query(theirs[:, :2])
            difference = np.median(np.abs(ours.confidence[nearest] / theirs[:, 2] - 1))
            rows.append(
                [name, f"{(distances < 1).sum()} of {len(theirs)}", f"{np.median(distances):.3f}", f"{difference:.1%}"]
            )
    print(markdown(["Export", "Theirs within 1 px of ours", "Median distance, px", "Confidence differs by"], rows))


if __name__ == "__main__":
    export(Path.cwd()) if sys.argv[1] == "--export" else main(sys.argv[1])
