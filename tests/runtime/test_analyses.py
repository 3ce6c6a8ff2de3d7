"""What every analysis shares: its demo, its rig template, its recordings and its view."""

import pytest
from running_service import until

from rtcontrol import Client, InputError
from rtcontrol.interfaces.discovery import installed_analyses

OTHERS = [name for name in installed_analyses() if name != "particles"]


@pytest.mark.parametrize("analysis", OTHERS)
def test_the_demo_regulates_shows_its_view_and_its_recording_repeats(start, cli, page, tmp_path, analysis):
    service = start("demo", analysis, "--record", tmp_path / "run")
    page.goto(service.url)
    until(lambda: service.get("/sim/truth")["beam_on"], 60)
    page.wait_for_selector("#regulation-state:not(:empty)")
    with Client(service.url) as rig:
        value = service.get("/regulation").get("value", "density")
        assert until(lambda: rig.measure(value)[0] > 0, 60)
        assert not service.get("/status")["stages"]["inference"]["has_picture"] or rig.picture().std() > 0
        for refused in (lambda: rig.measure("absent"), lambda: rig.set_regulation(1.0, value="absent")):
            with pytest.raises(InputError, match=f"It has: .*{value}"):
                refused()
    service.send("DELETE", "/recording")
    service.send("DELETE", "/regulation")
    until(lambda: not service.get("/sim/truth")["beam_on"])
    page.close()
    assert (service.stop(), "Found: " in service.output) == (0, True)
    compared = cli("compare", tmp_path / "run")
    assert (compared.returncode, compared.stdout.count("the same in all")) == (0, 2), compared


@pytest.mark.parametrize("analysis", OTHERS)
def test_the_template_runs_without_a_deflector(start, cli, tmp_path, analysis):
    assert cli("init", tmp_path / "rig.toml", "--analysis", analysis, "--deflector", "none").returncode == 0
    service = start("run", tmp_path / "rig.toml")
    until(lambda: service.get("/status")["frames"]["processed"], 60)
    assert service.get("/status")["stages"]["inference"]["view"] == analysis
