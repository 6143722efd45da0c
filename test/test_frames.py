"""Transforms between frames, and mounting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support import assert_same_boxes, boxes_of, detect

from mcglm_ros import Detections, Sweep, merge_sweeps
from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.geometry import (
    pose_from_euler,
    pose_from_quaternion,
    pose_rows,
    quaternion_of,
    transform_boxes,
    transform_points,
    wrap_angle,
)
from mcglm_ros.mounting import to_model_frame

angle = st.one_of(st.floats(-np.pi, np.pi), st.sampled_from([0, np.pi / 2, np.pi]))
position = st.tuples(*[st.floats(-50, 50)] * 3)
poses = st.builds(pose_from_euler, position, angle, angle, angle)
upright = st.builds(pose_from_euler, position, st.sampled_from([0, 0.3, np.pi]), st.floats(-0.5, 0.5), angle)


def random_detections():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(5, 9, 9))
    covariances = roots @ roots.transpose(0, 2, 1)
    return Detections(np.full(5, "car"), np.ones(5), np.ones(5), rng.uniform(0.5, 3, (5, 9)), covariances, covariances)


@given(position, angle, angle, angle)
def test_rotations_agree_with_scipy(translation, roll, pitch, yaw):
    pose = pose_from_euler(translation, roll, pitch, yaw)
    np.testing.assert_allclose(pose[:3, :3], Rotation.from_euler("xyz", [roll, pitch, yaw]).as_matrix(), atol=1e-12)
    np.testing.assert_allclose(pose_from_quaternion(translation, quaternion_of(pose)), pose, atol=1e-12)


@given(poses, position, angle)
def test_a_level_box_keeps_its_true_orientation_in_any_frame(pose, centre, yaw):
    (row,) = pose_rows(pose, np.array([centre]), np.array([yaw]))
    np.testing.assert_allclose(
        pose_from_quaternion(row[:3], row[3:]), pose @ pose_from_euler(centre, yaw=yaw), atol=1e-9
    )


@given(upright)
def test_covariances_follow_the_numerical_jacobian(pose):
    found = random_detections()
    changes = np.stack(
        [transform_boxes(pose, found.boxes + 1e-6 * step) - transform_boxes(pose, found.boxes) for step in np.eye(9)],
        axis=2,
    )
    jacobian = wrap_angle(changes) / 1e-6
    np.testing.assert_allclose(
        found.moved(pose).covariances, jacobian @ found.covariances @ jacobian.transpose(0, 2, 1), atol=1e-3
    )


@given(poses)
def test_covariances_stay_positive_definite_in_any_frame(pose):
    assert np.isfinite(np.linalg.cholesky(random_detections().moved(pose).covariances)).all()


@given(poses)
def test_the_ground_ends_up_where_the_model_was_trained_to_see_it(mount):
    ground = transform_points(np.linalg.inv(mount), np.array([[0.0, 0, 0], [1, 0, 0]]) + np.append(mount[:2, 3], 0))
    np.testing.assert_allclose(
        transform_points(to_model_frame(mount, ModelConfig()), ground), [[0, 0, -1.84], [0, 1, -1.84]], atol=0.2
    )


def test_a_sensor_mounted_as_in_nuscenes_is_left_alone():
    mount = pose_from_quaternion((0.986, 0, 1.84), (-0.70675, 0.0153, -0.0174, 0.70708))
    assert np.array_equal(to_model_frame(mount, ModelConfig()), np.eye(4))


def test_a_stated_mounting_gives_the_same_boxes_and_a_wrong_one_is_noticed(detector, cloud, tmp_path):
    to_sensor = np.linalg.solve(pose_from_euler((0, 0, 0.6), yaw=np.pi), pose_from_euler((0, 0, 1.84), yaw=-np.pi / 2))
    np.save(tmp_path / "low.npy", transform_points(to_sensor, cloud))
    (line,) = detect(tmp_path / "low.npy", "--sensor-height-m", 0.6, "--sensor-yaw-deg", 180, "--score-threshold", 0.3)
    assert_same_boxes(boxes_of(line), detector(cloud).moved(to_sensor).boxes, 0.02)
    assert line["warnings"] == []
    assert "the ground is +1." in detect(tmp_path / "low.npy")[0]["warnings"][0]


def test_merging_moves_old_sweeps_and_drops_their_returns_from_the_vehicle():
    points = np.float32([[0.5, 0.5, 0, 1], [10, 0, 0, 2]])
    sweeps = [
        Sweep(points, 10.0, pose_from_euler((3, 0, 0), yaw=np.pi / 2)),
        Sweep(points, 9.9, np.eye(4)),
        Sweep(points, 9.8),
        Sweep(points, 5.0, np.eye(4)),
    ]
    assert merge_sweeps(sweeps) == pytest.approx(
        np.array([[0.5, 0.5, 0, 1, 0], [10, 0, 0, 2, 0], [0, -7, 0, 2, 0.1]]), abs=1e-5
    )
