"""The node, through real DDS."""

import itertools
import signal
import subprocess
import sys
from array import array

import numpy as np
import pytest
import yaml
from support import ROOT, assert_same_boxes

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import DescribeParameters
from ros_support import cloud_message, detector_node, node_command, object_arrays, tf_message
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2, PointField
from visualization_msgs.msg import Marker

from mcglm_ros.geometry import pose_from_euler, transform_points
from mcglm_ros.ros.parameters import FIELDS
from mcglm_ros.simulation.drive import Drive
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.sweeps import Sweep, merge_sweeps

pytestmark = pytest.mark.ros
WARN, ERROR = DiagnosticStatus.WARN, DiagnosticStatus.ERROR
TRAINED = pose_from_euler((0.9, 0, 1.84), yaw=-np.pi / 2)
epochs = itertools.count(1000, 100)  # each test starts well after the last, so the node starts a new history


@pytest.fixture(scope="module")
def rig():
    with detector_node(score_threshold=0.3, sweeps=3.0, method="MCGLM", silence_s=1) as rig:
        rig.advertise()
        yield rig


@pytest.fixture(scope="module")
def sweeps():
    drive = Drive("tests", 1, Lidar())
    return [Sweep(drive.sweep(t)[0][:, :4], t, drive.pose(t)) for t in (0.0, 0.05, 0.1, 0.15, 0.2)]


@pytest.fixture
def scan(sweeps):
    return sweeps[0].points


def drive_through(rig, sweeps, start, frame, tf_for=None):
    """tf goes first, and has arrived by the next status."""
    for sweep in sweeps[:tf_for]:
        rig.tf.publish(tf_message("odom", frame, sweep.pose, start + sweep.stamp))
    rig.next_status()
    rig.next_status()
    for sweep in sweeps[:-1]:
        rig.publisher.publish(cloud_message(sweep.points, start + sweep.stamp, frame))
    return object_arrays(rig.answer(cloud_message(sweeps[-1].points, start + sweeps[-1].stamp, frame))[1])[0]


def test_the_topics_carry_the_pipelines_boxes_and_covariances(rig, detector, scan):
    message, expected = cloud_message(scan, next(epochs)), detector(scan)
    detections, objects = rig.answer(message)
    boxes, covariances, epistemic = object_arrays(objects)
    assert detections.header == objects.header == message.header
    assert len(expected) >= 3
    np.testing.assert_allclose(boxes, expected.boxes, atol=1e-4)
    np.testing.assert_allclose(covariances, expected.covariances, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(epistemic, expected.epistemic, rtol=1e-2, atol=1e-6)
    for item, label, box, covariance in zip(detections.detections, expected.labels, boxes, covariances, strict=True):
        (result,), p, q, size = item.results, item.bbox.center.position, item.bbox.center.orientation, item.bbox.size
        assert (result.hypothesis.class_id, result.pose.pose, item.header) == (label, item.bbox.center, message.header)
        yaw = Rotation.from_quat([q.x, q.y, q.z, q.w]).as_euler("xyz")[2]
        np.testing.assert_allclose([p.x, p.y, p.z, size.x, size.y, size.z, yaw], box[:7], atol=1e-4)
        published = result.pose.covariance.reshape(6, 6)
        np.testing.assert_allclose(
            published[np.ix_([0, 1, 2, 5], [0, 1, 2, 5])], covariance[np.ix_([0, 1, 2, 6], [0, 1, 2, 6])]
        )
        np.linalg.cholesky(published)
    rig.says("no tf from 'lidar' to odom or map or world: single sweeps", WARN)
    assert float(rig.values["latency_ms"]) > float(rig.values["backbone_ms"]) > 0


def test_markers_are_safe_and_never_linger(rig, scan):
    message = cloud_message(scan, next(epochs))
    count = len(rig.answer(message)[0].detections)
    rig.until(lambda: rig.heard["markers"] and rig.heard["markers"][-1].markers[0].header == message.header)
    first, *markers = rig.heard["markers"][-1].markers
    assert first.action == Marker.DELETEALL
    assert len({(marker.ns, marker.id) for marker in markers}) == len(markers) == 4 * count
    assert all(min(m.scale.x, m.scale.y, m.scale.z) > 0 and m.lifetime.sec > 0 and m.color.a > 0 for m in markers)
    rig.answer(cloud_message(scan[:0], next(epochs)))
    rig.until(lambda: [marker.action for marker in rig.heard["markers"][-1].markers] == [Marker.DELETEALL])


def test_old_sweeps_are_moved_by_tf_and_never_mixed_across_a_loop(rig, detector, sweeps):
    start, merged = next(epochs), detector(merge_sweeps(sweeps[:1:-1])).boxes
    assert_same_boxes(drive_through(rig, sweeps, start, "looping"), merged)
    assert_same_boxes(drive_through(rig, sweeps[:1], start - 50, "looping"), detector(sweeps[0].points).boxes)
    assert_same_boxes(drive_through(rig, sweeps[1:], start - 50, "looping"), merged)


def test_tf_that_is_late_then_missing_then_back(rig, detector, sweeps):
    merged = detector(merge_sweeps(sweeps[:1:-1])).boxes
    late = drive_through(rig, sweeps, next(epochs), "late", tf_for=3)
    rig.until(lambda: rig.values["sweeps"] == "3")
    assert np.median(np.abs(late[:, None, :2] - merged[:, :2]).max(axis=2).min(axis=1)) < 0.05
    assert_same_boxes(drive_through(rig, sweeps, next(epochs), "late", tf_for=0), detector(sweeps[-1].points).boxes)
    rig.says("no tf from 'late' to odom at the cloud's stamp")
    assert_same_boxes(drive_through(rig, sweeps, next(epochs), "late"), merged)


@pytest.mark.parametrize(
    ("step", "frame", "cause"),
    [
        (0, "a", "the stamp repeats"),
        (None, "a", "stamp is zero"),
        (0.05, "b", "the frame changed"),
        (-3, "a", "jumped by -3"),
    ],
)
def test_a_break_in_the_stream_is_named(rig, scan, step, frame, cause):
    start = next(epochs)
    rig.answer(cloud_message(scan, start, "a"))
    assert rig.answer(cloud_message(scan, 0 if step is None else start + step, frame))[0].detections
    rig.says(cause)


def test_any_mounting_gives_the_same_boxes(rig, detector, scan):
    mount = pose_from_euler((0.9, 0, 0.7), roll=np.pi, pitch=0.3, yaw=2.0)
    to_sensor = np.linalg.solve(mount, TRAINED)
    rig.static.publish(tf_message("base_link", "upside_down", mount, 0))
    rig.next_status()
    rig.next_status()
    detections, objects = rig.answer(cloud_message(transform_points(to_sensor, scan), next(epochs), "/upside_down"))
    expected = detector(scan)
    assert_same_boxes(object_arrays(objects)[0], expected.moved(to_sensor).boxes, 0.02)
    q = detections.detections[0].bbox.center.orientation
    turn = to_sensor @ pose_from_euler((0, 0, 0), yaw=expected.boxes[0, 6])
    np.testing.assert_allclose(Rotation.from_quat([q.x, q.y, q.z, q.w]).as_matrix(), turn[:3, :3], atol=0.02)


def test_a_drivers_own_layout_gives_the_same_boxes(rig, detector, scan):
    layout = np.dtype(
        {
            "names": ["ring", "z", "Reflectivity", "y", "x"],
            "formats": [">u2", ">f8", "u1", ">f4", ">f4"],
            "offsets": [0, 3, 11, 13, 19],
            "itemsize": 26,
        }
    )
    rows = np.zeros(len(scan) + 7, layout)
    rows["x"] = np.nan
    for name, column in zip(("x", "y", "z", "Reflectivity"), scan.T):
        rows[name][7:] = column
    message = cloud_message(scan, next(epochs))
    message.fields = [
        PointField(name=name, offset=layout.fields[name][1], datatype=kind, count=1)
        for name, kind in zip(layout.names, (4, 8, 2, 7, 7))
    ]
    message.width, message.point_step, message.row_step, message.is_bigendian, message.data = (
        len(rows),
        26,
        0,
        True,
        array("B", rows.tobytes()),
    )
    assert_same_boxes(object_arrays(rig.answer(message)[1])[0], detector(scan).boxes)


@pytest.mark.parametrize(
    "points", [np.zeros((0, 4)), np.ones((1, 4)), np.full((50, 4), 1e30), np.full((50, 4), np.nan)]
)
def test_a_cloud_with_nothing_in_it_gets_empty_arrays(rig, points):
    detections, objects = rig.answer(cloud_message(points, next(epochs)))
    assert (len(detections.detections), objects.width) == (0, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: setattr(m, "width", m.width + 1), "its header needs"),
        (lambda m: m.fields.pop(2), "no z field"),
        (lambda m: setattr(m, "height", 100_000), "the limit is 4,000,000"),
        (lambda m: setattr(m.fields[0], "datatype", 77), "unknown datatype"),
    ],
)
def test_a_bad_cloud_is_refused_and_the_next_is_not(rig, scan, change, cause):
    change(message := cloud_message(scan, next(epochs)))
    rig.publisher.publish(message)
    rig.says(cause, ERROR)
    assert rig.answer(cloud_message(scan, next(epochs)))[0].detections


def test_under_overload_every_cloud_is_counted_and_the_newest_is_answered(rig, scan):
    rig.next_status()
    before, start = {name: int(rig.values[name]) for name in ("received", "merged")}, next(epochs)
    for index in range(29):
        rig.publisher.publish(cloud_message(scan, start + 0.05 * index))
    rig.answer(cloud_message(scan, start + 0.05 * 29))
    rig.until(
        lambda: sum(int(rig.values[name]) for name in ("processed", "merged", "refused")) == before["received"] + 30
    )
    assert int(rig.values["received"]) == before["received"] + 30
    assert int(rig.values["merged"]) > before["merged"]


def test_it_follows_a_publisher_that_restarts_with_another_qos(rig, scan):
    for reliable in (False, True):
        rig.advertise(reliable)
        assert rig.answer(cloud_message(scan[:500], next(epochs)))[0].header.frame_id == "lidar"


def test_silence_lists_the_cloud_topics_that_exist(rig):
    rig.says("has a publisher, but it sends nothing", ERROR)
    other = rig.node.create_publisher(PointCloud2, "/velodyne_points", 1)
    rig.node.destroy_publisher(rig.publisher)
    rig.publisher = None
    rig.says("cloud topics that exist: /velodyne_points", ERROR)
    rig.node.destroy_publisher(other)
    rig.advertise()


def test_settings_change_at_run_time(rig, detector, scan):
    assert all(
        result.successful
        for result in rig.set(classes=["Car"], score_threshold=0.05, marker_labels=False, deadline_ms=1)
    )
    detections = rig.answer(cloud_message(scan, next(epochs)))[0].detections
    assert {item.results[0].hypothesis.class_id for item in detections} == {"car"}
    assert len(detections) > (detector(scan).labels == "car").sum()
    rig.says("missed the deadline of 1 ms")
    rig.until(
        lambda: {marker.ns for marker in rig.heard["markers"][-1].markers} == {"", "boxes", "ellipses", "headings"}
    )
    refusals = rig.set(classes="dragon", score_threshold=7, k=3)
    assert not any(result.successful for result in refusals)
    assert "classes must be one of car" in refusals[0].reason
    assert all(
        result.successful
        for result in rig.set(classes="", score_threshold=0.3, marker_labels=True, deadline_ms=60_000.0)
    )


def test_every_parameter_is_described_and_in_the_params_file_and_the_manual(rig):
    described = rig.call(
        DescribeParameters, "describe_parameters", DescribeParameters.Request(names=list(FIELDS))
    ).descriptors
    assert [bool(d.description) for d in described] == [True] * len(FIELDS)
    assert described[list(FIELDS).index("k")].integer_range[0].from_value == 1
    shipped = yaml.safe_load((ROOT / "config/detector.yaml").read_text())["/**"]["ros__parameters"]
    assert shipped == {name: setting.default for name, setting in FIELDS.items()}
    manual = (ROOT / "docs/node.md").read_text()
    assert [name for name in FIELDS if f"`{name}`" not in manual] == []


def test_a_second_node_with_a_stated_mounting_and_an_output_frame(rig, detector, scan):
    mount, in_map = pose_from_euler((0.9, 0, 3.0), pitch=np.radians(10)), pose_from_euler((100, -40, 2), yaw=1.0)
    cloud = transform_points(np.linalg.solve(mount, TRAINED), scan)
    with detector_node(
        sensor_height_m=3, sensor_pitch_deg=10, output_frame="site", sweeps=1, score_threshold=0.3
    ) as second:
        second.advertise()
        second.publisher.publish(cloud_message(cloud, 5, "roof"))
        second.says("no tf from 'roof' to output_frame 'site'", ERROR)
        second.static.publish(tf_message("site", "roof", in_map @ mount, 0))
        second.next_status()
        second.next_status()
        detections, objects = second.answer(cloud_message(cloud, 6, "roof"))
        second.until(lambda: second.status.level == DiagnosticStatus.OK or "no cloud" in second.status.message)
        assert rig.answer(cloud_message(scan, next(epochs)))[0].header.frame_id == "lidar"
    expected, (boxes, covariances, _) = detector(scan).moved(in_map @ TRAINED), object_arrays(objects)
    assert detections.header.frame_id == objects.header.frame_id == "site"
    order = assert_same_boxes(boxes, expected.boxes, 0.02)
    np.testing.assert_allclose(covariances, expected.covariances[order], rtol=0.1, atol=2e-3)
    np.testing.assert_allclose(
        detections.detections[0].results[0].pose.covariance.reshape(6, 6)[:3, :3],
        covariances[0, :3, :3],
        rtol=1e-4,
        atol=1e-9,
    )


FAULTY = """
import time, torch
from mcglm_ros.pipeline import Detector
from mcglm_ros.ros.main import main
real = Detector.in_model_frame
def faulty(self, points):
    if len(points) == 13:
        raise torch.OutOfMemoryError("CUDA out of memory")
    if len(points) == 14:
        print("stuck", flush=True)
        time.sleep(600)
    return real(self, points)
Detector.in_model_frame = faulty
main()
"""


def test_it_recovers_from_a_failed_pass_and_stops_in_the_middle_of_one(scan):
    with detector_node([sys.executable, "-c", FAULTY]) as faulty:
        faulty.advertise()
        faulty.publisher.publish(cloud_message(scan[:13], 1))
        faulty.says("inference failed: OutOfMemoryError: CUDA out of memory", ERROR)
        assert faulty.answer(cloud_message(scan, 2))[0].detections
        faulty.publisher.publish(cloud_message(scan[:14], 3))
        faulty.until(lambda: "stuck" in faulty.output())
        faulty.process.send_signal(signal.SIGINT)
        assert faulty.process.wait(60) == 0
        assert "Traceback" not in faulty.output()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"k": 0}, "k must be a whole number from 1"),
        ({"method": "magic"}, "method must be one of"),
        ({"score_treshold": 0.5}, "did you mean score_threshold"),
        ({"factors": "~/no such file"}, "no such factor file"),
        ({"points_topic": "not a topic"}, "points_topic"),
    ],
)
def test_a_bad_parameter_stops_start_up_and_is_named(tmp_path, parameters, message):
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"mcglm_detector": {"ros__parameters": parameters}}))
    result = subprocess.run(node_command(tmp_path / "p.yaml"), capture_output=True, text=True, timeout=90)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
