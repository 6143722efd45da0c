"""What scripts/bench-node runs. pytest does not collect it."""

import argparse
import itertools
import json
import time

import numpy as np
import rclpy
from ros_support import cloud_message, running, stamp_of, tf_message


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cloud", help="a .npy file of x, y, z, intensity and lag")
    parser.add_argument("launch_arguments", nargs="*")
    parser.add_argument("--rate", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=30)
    args = parser.parse_intermixed_args()
    merged = np.load(args.cloud).astype(np.float32)
    clouds = [cloud_message(merged[merged[:, 4] == lag], 0) for lag in np.unique(merged[:, 4])[::-1]]

    launched, first, reports = time.monotonic(), None, []
    with running(["ros2", "launch", "mcglm_ros", "detector.launch.py", *args.launch_arguments]) as rig:
        rig.hear_only_bytes("detections")
        rig.advertise(wait=False)
        start = time.monotonic()
        for index in itertools.count():
            while (wait := start + index / args.rate - time.monotonic()) > 0:
                rclpy.spin_once(rig.node, timeout_sec=wait)
                if rig.heard["detections"] and not first:
                    first = time.monotonic()
            assert rig.process.poll() is None, rig.output()
            if first and time.monotonic() > first + args.seconds:
                break
            message, stamp = clouds[index % len(clouds)], 1000 + index / args.rate
            message.header.stamp = stamp_of(stamp)
            rig.tf.publish(tf_message("odom", "lidar", np.eye(4), stamp))
            rig.publisher.publish(message)
            if first and time.monotonic() > first + 2 and rig.values not in reports[-1:]:
                reports.append(rig.values)

    last = reports[-1]
    stages = [name for name in last if name.endswith("_ms") and not name.startswith("latency")]
    result = {"launch_to_first_detection_s": round(first - launched, 1)}
    result |= {name: float(last[name]) for name in last if name.startswith(("latency_p", "output_rate", "merged"))}
    result |= {name: np.median([float(r[name]) for r in reports]) for name in (*stages, "points", "detections")}
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
