"""`rtcontrol diffusion` on every kind of video: each result is right within its error, or a refusal with its cause."""

import json

import pytest
from video_kinds import KINDS, video

from rtcontrol.analyses.diffusion.file_job import Diffusometry
from rtcontrol.analyses.diffusion.settings import DiffusionSettings
from rtcontrol.interfaces.errors import InputError
from rtcontrol.runtime.file_runner import run_file

# D in px² per frame from the steps of tracks, true ones or a tracker's, for the rows that state none.
FROM_STEPS = {
    "brightfield": 0.46,
    "banded_light": 2.17,
    "colloids": 0.58,
    "rods": 0.09,
    "stuck_and_free": 3.1,
    "fast_flow": 0.042,
    "spots_repeated": 1.36,
    "molecule_pairs": None,  # these molecules diffuse, at an unknown rate
}
MAY_BE_REFUSED = {"trapped_bead": "trapped", "trapped_simulated": "trapped"}
CAUSES = {
    "particles": "At least 8 consecutive frames",
    "molecules": "blink|stuck|At least 8 consecutive frames|Each side must be",
    "speckle": "speckle|No moving particles|At least 8 consecutive frames",
    "other": "flicker|stuck|too few or too faint|At least 8 consecutive frames",
    "nothing": "No moving particles",
}


def measure(known):
    """D and its standard error, in pixel heights squared per frame."""
    job = Diffusometry(DiffusionSettings(), known.pixel_aspect, 1.0, None, as_json=True)
    found = json.loads(run_file(job, known.path, [None, None]))
    return found["diffusion_um2_s"], found["stderr_um2_s"]


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_video_is_right_or_refused(name):
    kind, known = KINDS[name], video(name)
    truth = FROM_STEPS.get(name, known.diffusion_px2)
    if kind.damage == "truncated" or not (truth or name in FROM_STEPS):
        cause = "truncated" if kind.damage == "truncated" else "swim" if name == "bacteria" else CAUSES[kind.content]
        with pytest.raises(InputError, match=cause):
            measure(known)
        return
    try:
        diffusion, stderr = measure(known)
    except InputError as error:
        if name not in MAY_BE_REFUSED or MAY_BE_REFUSED[name] not in str(error):
            raise
    else:
        assert stderr < diffusion / 3
        assert truth is None or diffusion == pytest.approx(truth, abs=2.5 * stderr)
