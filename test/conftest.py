import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import TINY, cli, simulated_cloud

from mcglm_ros import Detector
from mcglm_ros.evaluation.benchmark import seeded_model

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def peer():
    if not (python := os.environ.get("MCGLM_PEER_PYTHON")):
        pytest.skip("mmdetection3d and the nuScenes devkit are set up by scripts/test, on x86-64")
    return python


@pytest.fixture(scope="session")
def cloud():
    return simulated_cloud()


@pytest.fixture(scope="session")
def detector():
    return Detector.load(device="cpu", score_threshold=0.3)


@pytest.fixture(scope="session")
def tiny(cloud):
    return seeded_model(TINY, cloud)


@pytest.fixture(scope="session")
def drives(tmp_path_factory):
    root = tmp_path_factory.mktemp("simulated") / "drives"
    cli("simulate", "--drives", 4, "--seconds", 1.5, "--seed", 7, "--output", root)
    return root


@pytest.fixture(scope="session")
def bag(drives):
    path = drives.parent / "bag"
    cli("bag", drives, "--scenes", "sim-7-0000", "--output", path)
    return path
