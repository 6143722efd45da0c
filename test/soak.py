"""What scripts/soak runs: a long 20 Hz replay into the real node, with faults mixed in. pytest does not collect it."""

import argparse
import itertools
import json
import signal
import sys
import time

import numpy as np
import psutil
import rclpy
from ros_support import cloud_message, detector_node, object_arrays, tf_message

from mcglm_ros.simulation.drive import Drive
from mcglm_ros.simulation.lidar import Lidar

PERIOD_S, EPISODE, POINTS = 0.05, 200, 35_000  # 20 bytes a point: 700 KB
FAULTS = ("none", "bad clouds", "late tf", "no tf", "seek", "pause", "stamps", "frame change", "best effort", "restart")


def spoil(message, index):
    kind = index // 10 % 5
    if kind == 0:
        message.width += 1
    elif kind == 1:
        message.fields.pop(0)
    elif kind == 2:
        message.width = index // 50 % 2
    elif kind == 3:
        message.height = 10_000
    else:
        np.frombuffer(message.data, np.float32)[::7] = np.nan


class Soak:
    def __init__(self, rig):
        self.rig, self.lost, self.samples, self.memory = rig, {"reliable": 0, "best effort": 0}, [], []
        drive = Drive("soak", EPISODE * PERIOD_S, Lidar())
        self.scans = [
            (np.resize(drive.sweep(i * PERIOD_S)[0], (POINTS, 5)), drive.ego_pose(i * PERIOD_S)) for i in range(EPISODE)
        ]
        for frame in ("lidar", "renamed"):
            rig.static.publish(tf_message("base_link", frame, drive.mount, 0))

    def settle(self, expected):
        """The count of received clouds, once it has stopped and all are accounted for. Repairs can take seconds."""
        rig, last, patience = self.rig, None, time.monotonic() + 20
        while True:
            rig.next_status()
            counts = [int(rig.values[name]) for name in ("received", "processed", "merged", "refused")]
            complete = counts[0] >= expected or time.monotonic() > patience
            if complete and counts == last and counts[0] == sum(counts[1:]):
                return counts[0]
            last = counts

    def episode(self, fault, before):
        """One pass over the drive. Each starts again from the same stamp, as a looping bag does."""
        rig, status = self.rig, None
        if fault in ("best effort", "restart"):
            rig.advertise(reliable=fault == "restart")
        start = time.monotonic()
        for index, (points, _) in enumerate(self.scans):
            if fault == "pause" and index == EPISODE // 2:
                start += 2.5
            while (wait := start + index * PERIOD_S - time.monotonic()) > 0:
                rclpy.spin_once(rig.node, timeout_sec=wait)
            origin, behind = 1000 + 500 * (fault == "seek" and index > EPISODE // 2), 2 * (fault == "late tf")
            if index >= behind and not (fault == "no tf" and 50 < index < 150):
                rig.tf.publish(
                    tf_message("odom", "base_link", self.scans[index - behind][1], origin + (index - behind) * PERIOD_S)
                )
            stamp = origin + (index - (fault == "stamps" and index % 20 == 1)) * PERIOD_S
            frame = "renamed" if fault == "frame change" and index // 40 % 2 else "lidar"
            message = cloud_message(points, stamp * (fault != "stamps" or index % 20 != 10), frame)
            if fault == "bad clouds" and index % 10 == 0:
                spoil(message, index)
            rig.publisher.publish(message)
            if rig.status is not status and rig.values.get("sweeps") == "10" and index > 20:
                status = rig.status
                self.samples.append([float(rig.values[name]) for name in ("latency_ms", "inference_ms")])
        received = self.settle(0 if fault == "best effort" else before + EPISODE)
        self.lost["best effort" if fault == "best effort" else "reliable"] += before + EPISODE - received
        for message in rig.heard["objects"]:
            assert np.isfinite(np.linalg.cholesky(object_arrays(message)[1])).all()
        for messages in rig.heard.values():
            messages.clear()
        self.memory.append(psutil.Process(rig.process.pid).memory_info().rss / 2**20)
        return received


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--threads", type=int, default=1, help="of the node; one is enough to overload it")
    args = parser.parse_args()
    with detector_node(threads=args.threads) as rig:
        soak, received = Soak(rig), 0
        rig.advertise()
        end = time.monotonic() + 60 * args.minutes
        for fault in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(FAULTS)):
            received = soak.episode(fault, received)
            print(
                f"{fault:13}{received:7} received, lost {soak.lost}, {soak.memory[-1]:.0f} MB",
                file=sys.stderr,
                flush=True,
            )
        asked = time.monotonic()
        rig.process.send_signal(signal.SIGINT)
        status, exit_s = rig.process.wait(), time.monotonic() - asked

    # Warm-up is two rounds of the faults. Memory is compared round against round, since it depends on the last fault.
    (latency, inference), rounds = np.array(soak.samples).T, len(FAULTS)
    warm = soak.memory[rounds : 2 * rounds] or soak.memory
    result = {name: int(rig.values[name]) for name in ("received", "processed", "merged", "refused")} | {
        "middleware": rclpy.get_rmw_implementation_identifier(),
        "lost": soak.lost,
        "warm_memory_mb": np.mean(warm),
        "memory_growth": np.mean(soak.memory[-rounds:]) / np.mean(warm) - 1,
        "median_inference_ms": np.median(inference),
        "p99_latency_in_its_inference_times": np.percentile(latency / inference, 99),
        "p99_latency_in_median_inference_times": np.percentile(latency, 99) / np.median(inference),
        "exit_s": exit_s,
    }
    print(json.dumps(result, indent=1))
    held = (
        not soak.lost["reliable"]
        and result["memory_growth"] <= 0.05
        and result["p99_latency_in_its_inference_times"] <= 2.5
    )
    return not (held and status == 0 and exit_s <= 2)


if __name__ == "__main__":
    sys.exit(main())
