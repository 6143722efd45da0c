"""Reading clouds and tf from ROS 2 bags (MCAP or sqlite3, split or compressed) and ROS 1 bags."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from mcglm_ros.data.clouds import IntensityScale, points_from_message
from mcglm_ros.data.frame import Frame
from mcglm_ros.data.options import ReadOptions
from mcglm_ros.data.transforms import BASE_FRAMES, FIXED_FRAMES, TransformTree, frame_name, stamp_seconds
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import pose_from_euler
from mcglm_ros.sweeps import History, Sweep, merge_sweeps

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
log = logging.getLogger(__name__)


def _holds_foxglove_clouds(path: Path) -> bool:
    """Schemas are named in plain text in the summary at an MCAP file's end."""
    for file in [path] if path.suffix == ".mcap" else path.glob("*.mcap"):
        with file.open("rb") as stream:
            stream.seek(max(file.stat().st_size - 2**24, 0))
            tail = stream.read()
        if b"foxglove.PointCloud" in tail or b"foxglove_msgs/msg/PointCloud" in tail:
            return True
    return False


class Bag:
    """A frame for each cloud of one topic."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        try:
            with self._open() as reader:
                counts = {name: topic.msgcount for name, topic in reader.topics.items() if topic.msgtype == CLOUD_TYPE}
            self.topic = self._choose_topic(counts)
        except InputError:
            if _holds_foxglove_clouds(path):
                raise InputError(
                    f"{path} holds Foxglove-typed clouds, which ROS 2 cannot read; convert the data with `mcglm bag`"
                ) from None
            raise
        self._count = counts[self.topic]

    def _choose_topic(self, counts: dict[str, int]) -> str:
        wanted = self.options.topic.lstrip("/")
        matching = [name for name, count in counts.items() if count and wanted in ("", name.lstrip("/"))]
        if len(matching) == 1:
            return matching[0]
        if not any(counts.values()):
            raise InputError(f"{self.path} has no PointCloud2 messages")
        listed = ", ".join(f"{name} ({count})" for name, count in sorted(counts.items()))
        raise InputError(f"{self.path}: choose a cloud topic with --topic; it has {listed}")

    @contextmanager
    def _open(self) -> Iterator[AnyReader]:
        try:
            with AnyReader([self.path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
                yield reader
        except InputError:
            raise
        except Exception as error:  # each storage and compression format has errors of its own
            raise InputError(f"cannot read the bag {self.path}: {error}") from error

    def _messages(self, wanted: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
        with self._open() as reader:
            if connections := list(filter(wanted, reader.connections)):
                with closing(reader.messages(connections)) as messages:
                    for connection, _, data in messages:
                        yield connection.topic, reader.deserialize(data, connection.msgtype)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Callable[[], Frame]]:
        options, tree = self.options, TransformTree()
        for topic, message in self._messages(lambda connection: connection.msgtype in TF_TYPES):
            tree.add(message, static=topic.endswith("tf_static"))
        fixed = (frame_name(options.fixed_frame),) if options.fixed_frame else FIXED_FRAMES
        base = (frame_name(options.base_frame),) if options.base_frame else BASE_FRAMES
        history, scale, warned = History[Sweep](options.sweeps), IntensityScale(options.intensity_scale), False

        for index, (_, cloud) in enumerate(self._messages(lambda connection: connection.topic == self.topic)):
            stamp, frame = stamp_seconds(cloud.header.stamp), frame_name(cloud.header.frame_id)
            try:
                sweep = Sweep(scale(points_from_message(cloud)), stamp, tree.lookup(fixed, frame, stamp))
            except InputError as error:
                log.warning("%s: cloud %d is skipped: %s", self.path, index, error)
                continue
            if sweep.pose is None and options.sweeps > 1 and not warned:
                log.warning(
                    "%s: no tf from '%s' to %s at cloud %d; using single sweeps there",
                    self.path,
                    frame,
                    " or ".join(fixed),
                    index,
                )
                warned = True
            if (mount := tree.lookup(base, frame, stamp)) is not None:
                mount = pose_from_euler((0, 0, options.base_height_m)) @ mount
            elif options.base_frame:
                raise InputError(f"{self.path} has no tf from '{frame}' to '{options.base_frame}'")
            history.add(sweep, stamp, frame)
            yield partial(self._frame, index, history.newest_first(), mount)

    def _frame(self, index: int, sweeps: list[Sweep], mount: Any) -> Frame:
        return Frame(
            f"{self.path}:{index}", sweeps[0].stamp, merge_sweeps(sweeps), mount, sweeps[0].pose, drive=str(self.path)
        )
