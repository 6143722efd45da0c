"""`ros2 launch`, with a bag replayed into it."""

import subprocess

import numpy as np
import pytest
from support import cli

pytest.importorskip("rclpy")

from ros_support import object_arrays, running

from mcglm_ros.data.nuscenes import NuScenes

pytestmark = pytest.mark.ros
LAUNCH = ["ros2", "launch", "mcglm_ros", "detector.launch.py"]


def replayed(rig, sweeps):
    rig.until(lambda: sum(int(rig.values.get(name, 0)) for name in ("processed", "merged")) == sweeps)
    rig.until(lambda: len(rig.heard["objects"]) == int(rig.values["processed"]) and rig.heard["markers"])


def test_a_simulated_bag_with_a_params_file_and_a_namespace(bag, tmp_path):
    (tmp_path / "p.yaml").write_text("/**:\n  ros__parameters:\n    k: 3\n    sweeps: 2\n    score_threshold: 0.3\n")
    with running(
        [
            *LAUNCH,
            f"bag:={bag}",
            f"params_file:={tmp_path / 'p.yaml'}",
            "sweeps:=4",
            "method:=Exact",
            "namespace:=front",
        ],
        "/front",
    ) as rig:
        replayed(rig, 30)
        assert [rig.values[name] for name in ("k", "method", "sweeps", "mounting")] == [
            "3",
            "exact",
            "4",
            "tf from base_link",
        ]
        assert rig.heard["detections"][-1].detections


def test_real_cars_come_out_of_a_nuscenes_bag(shared, tmp_path):
    data = NuScenes(shared / "nuscenes")
    cli("bag", shared / "nuscenes", "--output", tmp_path / "bag")
    with running([*LAUNCH, f"bag:={tmp_path / 'bag'}"]) as rig:
        replayed(rig, 12)
        assert float(rig.values["latency_p99_ms"]) > 0
        # The last scene was kept out of training.
        labels = data.labels(max((scene.scans[0] for scene in data.scenes), key=lambda scan: scan.stamp_us))
        boxes, covariances, _ = object_arrays(rig.heard["objects"][-1])
        best = [item.results[0].hypothesis for item in rig.heard["detections"][-1].detections]
    cars = boxes[[result.class_id == "car" and result.score > 0.3 for result in best]]
    assert np.linalg.norm(labels.boxes[labels.names == "car", :2] - cars[0, :2], axis=1).min() < 0.5
    np.linalg.cholesky(covariances)


@pytest.mark.parametrize(
    ("argument", "message"), [("k:=many", "k must be a whole number"), ("params_file:=/no/such.yaml", "params_file")]
)
def test_a_bad_argument_fails_the_launch(argument, message):
    result = subprocess.run([*LAUNCH, argument], capture_output=True, text=True, timeout=90, stdin=subprocess.DEVNULL)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
