"""The wheel, away from the checkout."""

import os
import subprocess
import sys

import pytest


@pytest.mark.live
def test_the_wheel_alone_runs_the_demo(root, tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", site, root], check=True, capture_output=True)
    packages = {path.name for path in site.iterdir() if path.suffix != ".dist-info"} - {"bin"}
    assert packages == {"rtcontrol", "rtcontrol_drivers", "rtcontrol_models"}
    assert all((site / package / "py.typed").exists() for package in packages)

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, text=True, timeout=280
        )

    assert str(site) in python(
        "-c", "from rtcontrol.inference.shipped import model_path; print(model_path('particles'))"
    )
    assert "ms median" in python("-m", "rtcontrol", "demo", "--seconds", "1", "--port", "0")
