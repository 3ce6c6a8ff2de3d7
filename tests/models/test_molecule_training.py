"""The molecule networks, through the common trainer."""

import numpy as np
import pytest

from rtcontrol.analyses.molecules.counts import measure
from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol_models.molecules.deeploc import DeepLoc


@pytest.mark.parametrize(("filters", "count"), [(48, 2_564_218), (6, 40_564)])
def test_deeploc_has_the_published_size(filters, count):
    assert sum(each.numel() for each in DeepLoc(filters).parameters()) == count


@pytest.mark.parametrize("network", ["swift", "fd-deeploc"])
def test_a_recipe_for_own_optics_gives_a_model_that_runs(cli, tmp_path, network):
    recipe = f'task = "molecules"\nnetwork = "{network}"\nfilters = 8\nsteps = 2\n'
    (tmp_path / "r.toml").write_text(recipe + '[optics]\npixel_size_nm = 110\naberrations_nm = {"2,2" = [80]}\n')
    run = cli("train", tmp_path / "r.toml", "-o", tmp_path / "m.onnx", "--threads", 1)
    assert run.returncode == 0, run.stderr
    frames = np.random.default_rng(0).poisson(30, (3, 37, 50))
    localiser = Localiser(str(tmp_path / "m.onnx"), (37, 50), 110)
    assert len(list(localiser.proposals(frames, measure(list(frames))))) == 3
