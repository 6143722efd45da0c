"""Point layouts and point files."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud
from rosbags.typesys import Stores, get_typestore
from support import assert_same_boxes, boxes_of, cli_error, detect

from mcglm_ros import InputError
from mcglm_ros.data.clouds import IntensityScale, points_from_message
from mcglm_ros.data.point_files import PointFile

TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), start=1))


@given(st.data())
def test_any_layout_gives_the_same_points(data):
    height, width, order = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 6)), data.draw(st.sampled_from("<>"))
    intensity = data.draw(st.sampled_from(["intensity", "Intensity", "i", "reflectivity", "other"]))
    names = ["x", "y", "z", intensity, "ring", "time"]
    values, fields, step = np.random.default_rng(width).integers(0, 100, (height, width, 6)), [], 0
    for name in data.draw(st.permutations(names)):
        step += data.draw(st.integers(0, 5))
        fields.append(
            SimpleNamespace(name=name, offset=step, datatype=data.draw(st.sampled_from(list(TYPES))), count=1)
        )
        step += np.dtype(TYPES[fields[-1].datatype]).itemsize
    step += data.draw(st.integers(0, 9))
    row_step = width * step + data.draw(st.integers(0, 9))
    buffer = bytearray(b"\xff" * (height * row_step))
    for (row, column), field in ((index, field) for index in np.ndindex(height, width) for field in fields):
        packed = np.array(values[row, column, names.index(field.name)], order + TYPES[field.datatype]).tobytes()
        start = row * row_step + column * step + field.offset
        buffer[start : start + len(packed)] = packed
    cloud = SimpleNamespace(
        height=height,
        width=width,
        fields=fields,
        point_step=step,
        row_step=row_step,
        is_bigendian=order == ">",
        data=buffer,
    )
    np.testing.assert_array_equal(
        points_from_message(cloud), values.reshape(-1, 6)[:, :4] * [1, 1, 1, intensity != "other"]
    )


@given(
    st.integers(0, 50),
    st.integers(0, 50),
    st.integers(0, 20),
    st.integers(0, 30),
    st.integers(0, 12),
    st.binary(max_size=400),
)
def test_a_nonsensical_header_gives_finite_points_or_an_input_error(height, width, step, offset, datatype, payload):
    fields = [SimpleNamespace(name=name, offset=offset // (i + 1), datatype=datatype) for i, name in enumerate("xyz")]
    cloud = SimpleNamespace(
        height=height, width=width, fields=fields, point_step=step, row_step=offset, is_bigendian=False, data=payload
    )
    try:
        points = points_from_message(cloud)
    except InputError:
        return
    assert np.isfinite(points).all()


def test_intensity_is_brought_to_one_scale_as_the_sensor_changes_but_not_for_a_dark_cloud():
    scale, ramp = IntensityScale(), np.linspace(0, 1, 2000, dtype=np.float32)

    def scaled(values):
        return scale(np.tile(values[:, None], 4))[:, 3]

    for full in (1, 255, 65535, 255, 1, 4095):
        np.testing.assert_allclose(scaled(full * ramp), 255 * ramp, atol=1e-3)
    assert scaled(np.append(200 * ramp, np.float32(4095)))[-2] == pytest.approx(200 * 255 / 4095)


def test_every_kind_of_point_file_gives_the_same_boxes(cloud, tmp_path):
    scan = cloud[cloud[:, 4] == 0][:, :4]
    np.save(tmp_path / "a.npy", scan.astype(">f8"))
    np.column_stack([scan, np.arange(len(scan)) % 32]).astype("f4").tofile(tmp_path / "b.pcd.bin")
    np.vstack([scan / np.float32([1, 1, 1, 255]), np.full((3, 4), np.inf)]).astype("f4").tofile(tmp_path / "c.BIN")
    for encoding in (Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        PointCloud.from_xyzi_points(scan).save(tmp_path / f"{encoding.value} é.pcd", encoding)
    (tmp_path / "windows.pcd").write_bytes((tmp_path / "ascii é.pcd").read_bytes().replace(b"\n", b" \r\n"))
    first, *others = detect(tmp_path, "--score-threshold", 0.3)
    assert len(others) == 6
    for line in others:
        assert_same_boxes(boxes_of(line), boxes_of(first))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("ring.npy", lambda f: np.save(f, np.arange(500).reshape(-1, 5) % 32), "not a time lag"),
        ("wide.npy", lambda f: np.save(f, np.ones((4, 9))), "3 to 5 columns"),
        ("pickle.npy", lambda f: np.save(f, np.array([{}])), "not a readable array"),
        ("nuscenes.bin", lambda f: (np.arange(500, dtype="f4") % 32).tofile(f), "name it *.pcd.bin"),
        ("cut.pcd.bin", lambda f: f.write_bytes(bytes(30)), "not a whole number"),
        ("text.pcd", lambda f: f.write_text("hello"), "not a readable PCD"),
        ("notes.txt", lambda f: f.write_text("hello"), "is not a nuScenes root, a bag"),
    ],
)
def test_a_bad_file_is_named_and_the_old_output_survives(tmp_path, name, write, message):
    write(tmp_path / name)
    (output := tmp_path / "out.jsonl").write_text("earlier results")
    error = cli_error("detect", tmp_path / name, "--output", output)
    assert name in error
    assert message in error
    assert output.read_text() == "earlier results"
    assert len(list(tmp_path.iterdir())) == 2


def test_the_output_may_not_be_an_input(cloud, tmp_path):
    np.save(tmp_path / "a.npy", cloud)
    assert "is one of the inputs" in cli_error("detect", tmp_path / "a.npy", "--output", tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "count"),
    [("velodyne_vlp16.pcd", 14831), ("hesai_xt16.pcd", 26287), ("robosense_helios16p_ascii.pcd", 15258)],
)
def test_real_drivers_files(shared, name, count):
    points = PointFile(shared / "clouds" / name).frame().points
    assert len(points) == count
    assert 1 < points[:, 3].max() <= 255
    assert not points[:, 4].any()


def test_a_real_message_with_26_byte_points(shared):
    raw = (shared / "clouds/pointcloud2_step26.cdr").read_bytes()
    message = get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr(raw, "sensor_msgs/msg/PointCloud2")
    xyz = np.ascontiguousarray(message.data.reshape(-1, 26)[:, :12]).view("<f4")
    np.testing.assert_array_equal(points_from_message(message)[:, :3], xyz[np.isfinite(xyz).all(axis=1)])
