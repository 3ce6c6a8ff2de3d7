"""The wheel, away from the checkout."""

import os
import subprocess
import sys


def test_the_wheel_holds_every_file_and_runs_alone(root, tmp_path):
    site = tmp_path / "site"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", site, root], check=True, capture_output=True)
    packages = {path.name for path in site.iterdir() if path.suffix != ".dist-info"} - {"bin"}
    assert packages == {"rtcontrol", "rtcontrol_drivers", "rtcontrol_models"}
    for folder in (root / "rtcontrol", *root.glob("*/rtcontrol_*")):
        files = {path.relative_to(folder.parent) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}
        assert [path for path in files | {f"{folder.name}/py.typed"} if not (site / path).exists()] == []

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, text=True, timeout=280
        )

    assert str(site) in python(
        "-c", "from rtcontrol.inference.shipped import model_path; print(model_path('particles'))"
    )
    assert "rig.toml" in python("-m", "rtcontrol", "init")
