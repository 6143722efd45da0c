"""Times mmdetection3d and mcglm_ros in turns, with the same seeded weights, the same cloud and about 100 boxes.

usage: scripts/env python scripts/bench_peer.py CLOUD.npy [--architecture pillar] [--repeats 10]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from mcglm_ros import Detector
from mcglm_ros.allocator import keep_freed_memory
from mcglm_ros.evaluation.benchmark import percentiles, threshold_for

SCRIPTS = Path(__file__).parent
CONFIGS = {"pillar": "pillar02", "voxel-0.1": "voxel01", "voxel-0.075": "voxel0075"}
BOXES = 100


def peak_memory_mb(pid: int, reset: bool = False) -> float:
    if reset:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cloud", type=Path)
    parser.add_argument("--architecture", choices=CONFIGS, default="pillar")
    parser.add_argument("--repeats", type=int, default=10)
    args = parser.parse_args()
    python = subprocess.check_output([SCRIPTS / "setup/peer"], text=True).strip()
    config = f"centerpoint_{CONFIGS[args.architecture]}_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py"
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    env["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # left alone, the peer's PyTorch takes half of the cores
    points, times = np.load(args.cloud).astype(np.float32), defaultdict(list)

    with tempfile.TemporaryDirectory() as folder:
        command = [python, str(SCRIPTS / "peer/run_mmdet3d.py"), config, str(args.cloud), folder, "--serve"]
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        ) as peer:
            assert peer.stdin is not None and peer.stdout is not None
            if "ready\n" not in peer.stdout:
                sys.exit("mmdetection3d did not start")
            model, factors = Path(folder, "checkpoint.pth"), Path(folder, "factors")
            fit = [
                "fit",
                args.cloud,
                "--model",
                model,
                "--score-threshold",
                "0.1",
                "--device",
                "cpu",
                "--output",
                factors,
            ]
            subprocess.run([sys.executable, "-m", "mcglm_ros.cli", *fit], check=True, stdout=sys.stderr)
            keep_freed_memory()
            detector = Detector.load(model, factors, device="cpu")
            detector.score_threshold = threshold_for(detector.model, points, BOXES)
            for pid in (peer.pid, os.getpid()):
                peak_memory_mb(pid, reset=True)
            for _ in range(args.repeats + 1):
                print(detector.score_threshold, file=peer.stdin)
                theirs = json.loads(peer.stdout.readline())
                start = time.perf_counter()
                found = detector(points)
                ours = {"total": 1e3 * (time.perf_counter() - start)} | found.stages_ms
                for side, stages in (("mmdetection3d", theirs["ms"]), ("mcglm_ros", ours)):
                    for stage, value in stages.items():
                        times[f"{side} {stage}"].append(value)
            memory = peak_memory_mb(peer.pid), peak_memory_mb(os.getpid())

    summary = {name: percentiles(values[1:]) for name, values in times.items()}
    print(
        f"{len(points):,} points, {theirs['boxes']} boxes and {theirs['threads']} threads theirs, "
        f"{len(found)} and {torch.get_num_threads()} ours"
    )
    for name, row in summary.items():
        print(f"{name:28}" + "".join(f"  {key} {value:7.1f}" for key, value in row.items()))
    ratio = summary["mmdetection3d total"]["p50"] / summary["mcglm_ros total"]["p50"]
    print(
        f"with covariance, {ratio:.2f} x as fast as one pass of mmdetection3d and {11 * ratio:.0f} x as fast as eleven"
    )
    print("peak memory while detecting: {:.0f} MB theirs, {:.0f} MB ours".format(*memory))


if __name__ == "__main__":
    main()
