"""Recipes, training, export and evaluation."""

import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from rtcontrol import Detector, InputError
from rtcontrol.analyses.particles.decode import decode
from rtcontrol.inference.shipped import model_path
from rtcontrol_models.exporter import read_weights
from rtcontrol_models.particles.recipe import load_recipe
from rtcontrol_models.particles.sources import scenes_for
from rtcontrol_models.particles.training import Training
from rtcontrol_models.particles.voc import read_voc


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def crosses(rng, side, centres, angles):
    """A kind of particle that no shipped class resembles: a dark cross with one bright arm."""
    canvas = np.zeros((4 * side, 4 * side), np.float32)
    for centre, angle in zip(centres, angles, strict=True):
        for arm in range(4):
            tip = centre + 9 * np.array([np.cos(angle + arm * np.pi / 2), np.sin(angle + arm * np.pi / 2)])
            cv2.line(
                canvas, *(np.round(4 * end + 1.5).astype(int).tolist() for end in (centre, tip)), -1 if arm else 1, 11
            )
    light = cv2.GaussianBlur(cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA), (0, 0), 0.8)
    return (120 + 60 * light + rng.normal(0, 3, light.shape)).astype(np.uint8)


def field_of_crosses(rng):
    centres = 32 + 64 * np.indices((3, 3)).reshape(2, -1).T + rng.uniform(-14, 14, (9, 2))
    angles = rng.uniform(-np.pi, np.pi, 9)
    return crosses(rng, 192, centres, angles), centres, angles


def from_crops(folder, rng):
    for number in range(3):
        cv2.imwrite(folder / f"cross{number}.png", crosses(rng, 33, [16 + rng.uniform(-2, 2, 2)], [0]))
    return '[classes.cross]\ncrops = ["cross*.png"]\nsymmetry = 1'


def from_voc(folder, rng):
    (folder / "voc").mkdir()
    for number in range(4):
        image, centres, angles = field_of_crosses(rng)
        cv2.imwrite(folder / f"voc/{number}.png", image)
        objects = "".join(
            f"<object><name>cross</name><orientation>{-angle / (2 * np.pi) % 1}</orientation><bndbox>"
            f"<xmin>{x - 10}</xmin><ymin>{y - 10}</ymin><xmax>{x + 10}</xmax><ymax>{y + 10}</ymax></bndbox></object>"
            for (x, y), angle in zip(centres + 0.5, angles, strict=True)
        )
        (folder / f"voc/{number}.xml").write_text(f"<annotation>{objects}</annotation>")
    return 'voc = "voc"'


@pytest.mark.parametrize("source", [from_crops, from_voc])
def test_a_lab_teaches_the_detector_its_own_particle(cli, tmp_path, source):
    rng = np.random.default_rng(0)
    (tmp_path / "own.toml").write_text("steps = 500\n" + source(tmp_path, rng))
    done = cli("train", tmp_path / "own.toml", "-o", tmp_path / "own.onnx")
    assert (done.returncode, "agrees with torch" in done.stdout, "step 500 of 500" in done.stderr) == (0, True, True)
    assert cv2.imread(tmp_path / "own.preview.png").std() > 10
    image, centres, angles = field_of_crosses(rng)
    found = Detector(str(tmp_path / "own.onnx"))(image)
    distances = np.linalg.norm(found.centres - centres[:, None], axis=2)
    assert len(found.labels) == 9
    assert np.median(distances.min(axis=1)) < 1.5
    assert np.median(np.abs(np.angle(np.exp(1j * (found.angles[distances.argmin(axis=1)] - angles))))) < 0.35
    done = cli(
        "evaluate", tmp_path / "own.onnx", "--recipe", tmp_path / "own.toml", "--scenes", 2, "-o", tmp_path / "e.png"
    )
    assert "| cross " in done.stdout


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    (tmp_path / "r.toml").write_text('steps = 12\nstart_from = "scratch"\n[classes.spot]')
    recipe, seen = load_recipe(str(tmp_path / "r.toml")), []

    def interrupt(step, _):
        if step == 7:
            raise KeyboardInterrupt

    Training(*recipe).run(tmp_path / "whole.onnx", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        Training(*recipe).run(tmp_path / "broken.onnx", interrupt)
    Training(*recipe).run(tmp_path / "broken.onnx", lambda step, _: seen.append(step))
    assert seen == [8, 9, 10, 11, 12]
    torch.testing.assert_close(read_weights(tmp_path / "broken.onnx"), read_weights(tmp_path / "whole.onnx"))


def test_the_full_tinyyolov2_is_the_papers_and_trains_and_exports(tmp_path):
    recipe, folder = load_recipe("tinyyolov2-full")
    training = Training(replace(recipe, steps=1), folder)
    convolutions = [layer for layer in training.network.modules() if isinstance(layer, torch.nn.Conv2d)]
    assert [layer.out_channels for layer in convolutions] == [16, 32, 64, 128, 256, 512, 1024, 1024, 5 * (5 + 4 + 6)]
    assert sum(each.numel() for each in training.network.parameters()) == pytest.approx(15.8e6, rel=0.005)
    training.run(tmp_path / "full.onnx", lambda *_: None)
    assert Detector(str(tmp_path / "full.onnx")).model.run(np.zeros((1, 1, 416, 416), np.float32)).shape == (
        1,
        5,
        16,
        13,
        13,
    )


@pytest.mark.parametrize("name", ["particles", "tinyyolov2"])
def test_decoding_a_perfect_prediction_gives_back_the_labels(name):
    training = Training(*load_recipe(name))
    scenes = (training.scenes.draw(np.random.default_rng(n), 256) for n in range(20))
    scene = next(each for each in scenes if 8 < (~each.optional_rows).sum() < 30)
    targets, layout = training.network.targets(scene).transpose(0, 3, 1, 2), training.network.spec
    rest = (
        [targets[:, 1:4]]
        if layout.verified
        else [targets[:, 1:10], 9.0 * (targets[:, 10:] == np.arange(6)[:, None, None])]
    )
    shapes, outputs = decode(np.concatenate([20 * targets[:, :1] - 15, *rest], axis=1).astype(np.float32), layout, 0.0)
    match = np.linalg.norm(shapes[:, None, :2] - scene.shapes[:, :2], axis=2).argmin(axis=1)
    assert len(match) >= 0.8 * (~scene.optional_rows).sum()
    np.testing.assert_allclose(shapes[:, :3], scene.shapes[match, :3], atol=1e-3)
    assert layout.verified or (outputs[:, 10:].argmax(axis=1) == scene.labels[match]).all()


def test_a_model_of_the_last_release_is_refused_as_a_start_with_the_remedy(tmp_path):
    (tmp_path / "r.toml").write_text(
        f"start_from = '{Path(__file__).parents[1] / 'stored/model-1.onnx'}'\n[classes.spot]"
    )
    with pytest.raises(InputError, match="Leave start_from out"):
        Training(*load_recipe(str(tmp_path / "r.toml")))


@pytest.mark.parametrize("name", ["particles", "tinyyolov2"])
def test_the_shipped_weights_come_from_the_shipped_recipe(name):
    recipe, folder = load_recipe(name)
    shipped = Detector(str(model_path(name)))
    assert [shipped.model.card.recipe[key] for key in ("steps", "seed", "width")] == [
        recipe.steps,
        recipe.seed,
        recipe.width,
    ]
    assert shipped.classes == tuple(each.name for each in scenes_for(recipe, folder).classes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names nothing to detect"),
        ("step = 5\n[classes.spot]", "step is not a known key"),
        ("steps = 0\n[classes.spot]", "steps is 0"),
        ("snr = [9, 3]\n[classes.spot]", r"snr is \[9, 3\]"),
        ("[classes.cell]", "classes.cell needs `crops`"),
        ("[classes.spot]\nradius_px = 3", "classes.spot.radius_px"),
        ("[classes.spot]\nsymmetry = 1", "a spot's is 0"),
        ('[classes.cell]\ncrops = ["*.tif"]', "no file matches"),
        ('[classes.cell]\ncrops = ["flat.png"]', "flat.png shows no particle"),
        ('voc = "."', "no .xml file"),
        ('start_from = "tinyyolov2"\n[classes.spot]', "another network"),
    ],
)
def test_a_bad_recipe_is_refused_before_training(cli, tmp_path, text, cause):
    cv2.imwrite(tmp_path / "flat.png", np.full((20, 20), 9, np.uint8))
    (tmp_path / "r.toml").write_text(text)
    done = cli("train", tmp_path / "r.toml", "-o", tmp_path / "m.onnx")
    assert done.returncode == 1
    assert re.search(cause, done.stderr)
    assert not list(tmp_path.glob("m.*"))


def test_evaluate_puts_models_side_by_side(cli, tmp_path):
    done = cli("evaluate", "particles", "tinyyolov2", "--scenes", 1, "-o", tmp_path / "plots.png")
    assert re.search(
        r"## particles.*at SNR 10 +\| 100.0%.*## tinyyolov2.*chains of touching rings", done.stdout, re.DOTALL
    )
    assert cv2.imread(tmp_path / "plots.png").std() > 10


def test_an_annotation_gets_the_image_of_its_own_folder(tmp_path):
    for day, side in (("day1", 40), ("day2", 60)):
        (tmp_path / day).mkdir()
        cv2.imwrite(tmp_path / day / "a.png", np.zeros((side, side), np.uint8))
        box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
        (tmp_path / day / "a.xml").write_text(f"<annotation><object><name>x</name>{box}</object></annotation>")
    assert [len(each.image) for each in read_voc(tmp_path)] == [40, 60]
