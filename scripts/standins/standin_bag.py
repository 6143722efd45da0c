"""A stand-in for `ros2 bag play`: it reads with rosbags and publishes the raw bytes."""

import contextlib
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ros2cli.command import CommandExtension


def _play(args: Namespace) -> None:
    import rclpy
    from rclpy.duration import Duration
    from rclpy.qos import DurabilityPolicy, QoSProfile
    from rclpy.signals import SignalHandlerOptions
    from rclpy.time import Time
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore
    from rosgraph_msgs.msg import Clock
    from rosidl_runtime_py.utilities import get_message

    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("bag_player")
    clock = node.create_publisher(Clock, "/clock", 10) if args.clock else None
    with AnyReader([args.path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
        publishers = {}
        for topic, info in reader.topics.items():
            durability = DurabilityPolicy.TRANSIENT_LOCAL if topic == "/tf_static" else DurabilityPolicy.VOLATILE
            publishers[topic] = node.create_publisher(
                get_message(info.msgtype), topic, QoSProfile(depth=10, durability=durability)
            )
        time.sleep(args.delay)
        while True:
            start = time.monotonic()
            for connection, stamp, data in reader.messages():
                time.sleep(max(start + (stamp - reader.start_time) / 1e9 / args.rate - time.monotonic(), 0))
                if clock:
                    clock.publish(Clock(clock=Time(nanoseconds=stamp).to_msg()))
                publishers[connection.topic].publish(bytes(data))
            if not args.loop:
                break
        for publisher in publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=2))


class Command(CommandExtension):
    """Play a bag (stand-in)."""

    def add_arguments(self, parser: ArgumentParser, cli_name: str) -> None:
        parser.add_argument("verb", choices=["play"])
        parser.add_argument("path", type=Path)
        parser.add_argument("--clock", nargs="?", const=40.0, type=float)
        parser.add_argument("--loop", "-l", action="store_true")
        parser.add_argument("--rate", "-r", type=float, default=1.0)
        parser.add_argument("--delay", "-d", type=float, default=1.0)

    def main(self, *, parser: ArgumentParser, args: Namespace) -> int:
        with contextlib.suppress(KeyboardInterrupt):
            _play(args)
        return 0
