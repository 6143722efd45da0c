import os
from pathlib import Path

import numpy as np
import pytest
from checkpoints import CUSTOM, ROTATED
from hypothesis import settings
from support import ROOT, TINY, cli, run_peer, simulated_cloud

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


@pytest.fixture(scope="session")
def points(cloud, tmp_path_factory):
    """The real ten-sweep cloud where there is one."""
    real, path = (
        ROOT.parent / "shared/data/clouds/nuscenes_ten_sweeps.npy",
        tmp_path_factory.mktemp("cloud") / "cloud.npy",
    )
    np.save(path, np.load(real).astype(np.float32) if real.exists() else cloud)
    return path


@pytest.fixture(scope="session")
def configs(peer):
    return next(Path(peer).parents[1].glob("lib/python3.10/site-packages/mmdet3d/.mim/configs/centerpoint"))


@pytest.fixture(scope="session")
def reference(peer, points, tmp_path_factory):
    made = {}

    def make(config, *options):
        if config not in made:
            made[config] = tmp_path_factory.mktemp("reference")
            run_peer(peer, ROOT / "scripts/peer/run_mmdet3d.py", config, points, made[config], *options)
        return made[config]

    return make


@pytest.fixture(scope="session")
def custom(configs, tmp_path_factory):
    path, heads = tmp_path_factory.mktemp("custom") / "custom.py", "reg=(2, 2), height=(1, 2), dim=(3, 2), rot=(2, 2)"
    path.write_text(CUSTOM.format(base=str(configs / ROTATED), encoder="legacy=True", code_size=7, heads=heads))
    return path
