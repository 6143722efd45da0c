"""Writing and reading bags, and the nuScenes layout against the devkit."""

import json
from dataclasses import replace

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import assert_same_boxes, boxes_of, cli, cli_error, detect, run_peer

from mcglm_ros import InputError
from mcglm_ros.data.inputs import Inputs
from mcglm_ros.data.nuscenes import NuScenes
from mcglm_ros.data.options import ReadOptions

STORE = get_typestore(Stores.ROS2_HUMBLE)
DEVKIT = """
import json, sys
import numpy as np
from nuscenes import NuScenes
from nuscenes.utils.data_classes import LidarPointCloud
data = NuScenes("v1.0-mini", sys.argv[1], verbose=False)
sample = data.sample[1]
cloud, lags = LidarPointCloud.from_file_multisweep(data, sample, "LIDAR_TOP", "LIDAR_TOP", nsweeps=10)
np.save(sys.argv[2], np.vstack([cloud.points, lags]).T)
boxes = data.get_sample_data(sample["data"]["LIDAR_TOP"])[1]
speeds = [np.linalg.norm(data.box_velocity(box.token)[:2]) for box in boxes]
yaws = [np.arctan2(box.rotation_matrix[1, 0], box.rotation_matrix[0, 0]) for box in boxes]
print(json.dumps([[*box.center, *box.wlh[[1, 0, 2]], yaw, speed] for box, yaw, speed in zip(boxes, yaws, speeds)]))
"""


def test_the_devkit_reads_a_simulated_drive_as_we_do(peer, drives, tmp_path):
    theirs = np.array(json.loads(run_peer(peer, "-c", DEVKIT, drives, tmp_path / "cloud.npy")))
    frame = list(NuScenes(drives, sweeps=10))[1]()
    boxes, points = frame.labels().boxes, frame.points
    np.testing.assert_allclose(
        points[(points[:, 4] > 0) | (np.abs(points[:, :2]).max(axis=1) >= 1)],
        np.load(tmp_path / "cloud.npy"),
        atol=1e-4,
    )
    np.testing.assert_allclose(boxes[:, :7], theirs[:, :7], atol=1e-6)
    np.testing.assert_allclose(np.hypot(boxes[:, 7], boxes[:, 8]), theirs[:, 7], rtol=0.01, atol=1e-6)


def frames(path, **options):
    return [load() for load in Inputs([path], ReadOptions(**options))]


def test_a_bag_gives_the_same_boxes_as_its_scene(drives, bag):
    from_bag = {round(line["stamp"], 3): line for line in detect(bag, "--score-threshold", 0.3)}
    keyframes = detect(drives, "--scenes", "*0000", "--score-threshold", 0.3)
    assert (len(from_bag), len(keyframes)) == (30, 3)
    assert keyframes[0]["frame"] == json.loads((drives / "v1.0-mini/sample.json").read_text())[0]["token"]
    for line in keyframes:
        assert_same_boxes(boxes_of(from_bag[round(line["stamp"], 3)]), boxes_of(line))


def test_scenes_follow_on_without_being_merged_and_nothing_is_overwritten(drives, tmp_path):
    cli("bag", drives, "--scenes", "*0001", "*0003", "--output", tmp_path / "two")
    with AnyReader([tmp_path / "two"]) as reader:
        assert {name: topic.msgcount for name, topic in reader.topics.items()} == {
            "/LIDAR_TOP": 60,
            "/tf": 60,
            "/tf_static": 2,
            "/ground_truth": 6,
        }
        assert reader.duration < 5e9
    ours, scene = frames(tmp_path / "two"), NuScenes(drives, 10, ["*0003"])
    assert not ours[30].points[:, 4].any()
    np.testing.assert_allclose(ours[39].points, next(iter(scene))().points, atol=1e-3)
    assert "already exists" in cli_error("bag", drives, "--output", tmp_path / "two")
    assert "already exists" in cli_error("simulate", "--output", drives)


@pytest.fixture(scope="module")
def messages(bag):
    with AnyReader([bag]) as reader:
        return [
            (c.topic, stamp, reader.deserialize(data, c.msgtype))
            for c, stamp, data in reader.messages()
            if c.topic != "/ground_truth"
        ][:13]


def write_ros2(path, messages, storage=rosbag2.StoragePlugin.SQLITE3, compression=None):
    writer, connections = rosbag2.Writer(path, version=8, storage_plugin=storage), {}
    if compression:
        writer.set_compression(compression, rosbag2.CompressionFormat.ZSTD)
    with writer:
        for topic, stamp, message in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=STORE)
            writer.write(connections[topic], stamp, STORE.serialize_cdr(message, message.__msgtype__))
    return path


def write_ros1(path, messages):
    store, connections = get_typestore(Stores.ROS1_NOETIC), {}
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    writer = rosbag1.Writer(path)
    writer.set_compression(writer.CompressionFormat.LZ4)
    with writer:
        for topic, stamp, message in messages:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(connections[topic], stamp, STORE.cdr_to_ros1(STORE.serialize_cdr(message, kind), kind))
    return path


def write_split(path, messages):
    import yaml

    first, second = write_ros2(path, messages[:7]), write_ros2(path.with_name("rest"), messages)
    write_ros2(path.with_name("tail"), messages[7:]).joinpath("tail.db3").rename(first / "tail.db3")
    metadata = yaml.safe_load((second / "metadata.yaml").read_text())
    metadata["rosbag2_bagfile_information"]["relative_file_paths"] = [f"{path.name}.db3", "tail.db3"]
    (first / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return first


def as_converter(topic, frame, fifth):
    """The nuScenes converters differ in their names, and in what they call the ring."""

    def write(path, messages):
        changed = []
        for name, stamp, message in messages:
            if name == "/LIDAR_TOP":
                fields = message.fields[:4] + ([replace(message.fields[4], name=fifth)] if fifth else [])
                changed.append(
                    (topic, stamp, replace(message, header=replace(message.header, frame_id=frame), fields=fields))
                )
            else:
                item = message.transforms[0]
                child = frame if name == "/tf_static" else item.child_frame_id
                changed.append((name, stamp, replace(message, transforms=[replace(item, child_frame_id=child)])))
        return write_ros2(path, changed)

    return write


@pytest.mark.parametrize(
    "write",
    [
        write_ros2,
        write_split,
        lambda path, messages: write_ros2(path, messages) / "bag.db3",
        lambda path, messages: write_ros2(path, messages, rosbag2.StoragePlugin.MCAP) / "bag.mcap",
        lambda path, messages: write_ros2(path, messages, compression=rosbag2.CompressionMode.FILE),
        lambda path, messages: write_ros2(path, messages, compression=rosbag2.CompressionMode.MESSAGE),
        lambda path, messages: write_ros2(path, messages, rosbag2.StoragePlugin.MCAP, rosbag2.CompressionMode.STORAGE),
        lambda path, messages: write_ros1(path.with_suffix(".bag"), messages),
        as_converter("lidar_top", "/lidar_top", None),
        as_converter("/lidar_01/point_cloud", "lidar_top", "timestamp"),
    ],
)
def test_every_kind_of_bag_gives_the_same_frames(bag, messages, tmp_path, write):
    ours, expected = frames(write(tmp_path / "bag", messages)), frames(bag)[5]
    assert len(ours) == 6
    np.testing.assert_array_equal(ours[-1].points, expected.points)
    np.testing.assert_allclose(ours[-1].mount, expected.mount)


def test_several_cloud_topics_are_listed(messages, tmp_path):
    path = write_ros2(
        tmp_path / "bag", messages + [("/rear", *rest) for topic, *rest in messages[:3] if topic == "/LIDAR_TOP"]
    )
    with pytest.raises(InputError, match=r"--topic; it has /LIDAR_TOP \(6\), /rear \(1\)"):
        frames(path)
    assert len(frames(path, topic="rear")) == 1


def test_without_tf_a_bag_gives_single_sweeps_and_one_bad_cloud_is_skipped(messages, tmp_path, caplog):
    clouds = [item for item in messages if item[0] == "/LIDAR_TOP"]
    clouds[2] = (*clouds[2][:2], replace(clouds[2][2], data=clouds[2][2].data[:99]))
    assert [frame.points[:, 4].max() for frame in frames(write_ros2(tmp_path / "bag", clouds))] == [0] * 5
    assert "using single sweeps" in caplog.text
    assert "cloud 2 is skipped" in caplog.text


def test_foxglove_and_truncated_bags_are_named(bag, tmp_path):
    with rosbag2.Writer(tmp_path / "fox", version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        connection = writer.add_connection(
            "/lidar_top", "foxglove.PointCloud", msgdef="binary descriptor", rihs01="0", serialization_format="protobuf"
        )
        writer.write(connection, 1, b"\x0a\x00")
    with pytest.raises(InputError, match="Foxglove-typed"):
        frames(tmp_path / "fox/fox.mcap")
    (tmp_path / "cut.mcap").write_bytes((bag / "bag.mcap").read_bytes()[:2_000_000])
    with pytest.raises(InputError, match="cannot read the bag"):
        frames(tmp_path / "cut.mcap")
