"""Installing with pip, the documented examples, and the remaining commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from support import ROOT, cli

NO_ROS = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "LD_LIBRARY_PATH", "AMENT_PREFIX_PATH")
}


def run(*command, **options):
    return subprocess.run(
        [*map(str, command)], env=NO_ROS, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_with_pip_and_runs_outside_the_checkout_without_ros(source, cloud, tmp_path):
    copy, python = tmp_path / "copy", tmp_path / "venv/bin/python"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "docs"))
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    # The dependencies are borrowed from this environment, so that the test needs no network.
    borrowed = [
        sysconfig.get_path("purelib"),
        *(path for path in sys.path if path.endswith("-packages") and str(ROOT) not in path),
    ]
    next((tmp_path / "venv/lib").glob("*/site-packages")).joinpath("borrowed.pth").write_text(
        "\n".join(path for path in borrowed if not os.path.isdir(f"{path}/rclpy"))
    )
    offline = "--no-deps", "--no-build-isolation", "--no-index", "-q"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", *offline, copy, "-w", tmp_path)
        target = next(tmp_path.glob("*.whl"))
    else:
        for command in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "test"],
        ):
            run("git", *command, cwd=copy)
        target = f"git+file://{copy}"
    run(python, "-m", "pip", "install", *offline, target)
    shutil.rmtree(copy)
    np.save(tmp_path / "cloud.npy", cloud)
    assert json.loads(run(python.with_name("mcglm"), "detect", "cloud.npy", "--output", "-", cwd=tmp_path))[
        "detections"
    ]


def test_the_python_example_in_the_manual(cloud, tmp_path):
    np.save(tmp_path / "cloud.npy", cloud)
    example = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL))
    assert re.search(
        r"car .* \+- 0\.\d+ m",
        run(sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{example}", cwd=tmp_path),
    )


def test_the_command_starts_without_importing_the_heavy_libraries():
    code = (
        "import sys; from mcglm_ros.cli.__main__ import make_parser; "
        "make_parser(); print({'torch', 'numpy'} & sys.modules.keys())"
    )
    assert run(sys.executable, "-c", code, cwd=ROOT) == "set()\n"


def test_bench_finds_the_asked_number_of_boxes(cloud, tmp_path):
    np.save(tmp_path / "cloud.npy", cloud)
    result = json.loads(
        cli("bench", tmp_path / "cloud.npy", "--architecture", "bundled", "--boxes", 20, "--repeats", 1, "--json")
    )
    assert (result["boxes"], result["points"]) == (20, len(cloud))


def test_detect_saves_a_picture(cloud, tmp_path):
    np.save(tmp_path / "cloud.npy", cloud)
    cli("detect", tmp_path / "cloud.npy", "--output", tmp_path / "out.jsonl", "--picture", tmp_path / "view.png")
    assert (tmp_path / "view.png").read_bytes().startswith(b"\x89PNG")
