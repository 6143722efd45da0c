"""Helpers that several test files share."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.cli.__main__ import main
from mcglm_ros.data.frame import Frame
from mcglm_ros.geometry import wrap_angle
from mcglm_ros.simulation.drive import Drive
from mcglm_ros.simulation.lidar import Lidar

ROOT = Path(__file__).parents[1]
# Every kind of layer, on a map of 8 x 8 cells.
TINY = ModelConfig(
    tasks=(("car",), ("pedestrian", "bicycle")),
    point_range=(-12.8, -12.8, -5, 12.8, 12.8, 3),
    voxel_size=(0.8, 0.8, 8),
    pillar_widths=(6,),
    block_widths=(4, 5, 6),
    block_depths=(1, 0, 0),
    neck_widths=(3, 3, 3),
    shared_width=6,
    branch_width=5,
    score_threshold=0.0,
    max_candidates=6,
    nms_distance_m=(),
)


def simulated_cloud(seed="tests", sweeps=3):
    return np.ascontiguousarray(Drive(seed, 1, Lidar()).frame([0.5 - 0.05 * i for i in range(sweeps)]).points)


def cells_in_input_order(points, config):
    cells = {}
    low, size = np.float32(config.point_range[:3]), np.float32(config.voxel_size)
    for point, cell in zip(points, np.floor((points[:, :3] - low) / size).astype(int)):
        cell[2] *= config.clip_z
        if ((cell >= 0) & (cell < config.grid)).all() and (
            tuple(cell) in cells or len(cells) < (config.max_cells or np.inf)
        ):
            cells.setdefault(tuple(cell), []).append(point)
    return {cell: torch.tensor(np.array(rows[: config.max_points or None])) for cell, rows in cells.items()}


def frames_of(*clouds):
    return [lambda points=points: Frame("test", 0.0, points) for points in clouds]


def run_cli(*args):
    out, err, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(arg) for arg in args])
    signal.signal(signal.SIGTERM, handler)
    return status, out.getvalue(), err.getvalue()


def cli(*args):
    status, out, err = run_cli(*args)
    assert status == 0, err
    return out


def cli_error(*args):
    status, _, err = run_cli(*args)
    assert status == 1
    return err.splitlines()[-1]


def on_two_ranks(*args):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port
    subprocess.run([sys.executable, *map(str, [*launcher, "-m", "mcglm_ros.cli", *args])], check=True, timeout=300)


def detect(*args):
    return [json.loads(line) for line in cli("detect", *args, "--device", "cpu", "--output", "-").splitlines()]


def boxes_of(line):
    return np.array([found["box"] for found in line["detections"]]).reshape(-1, 9)


def run_peer(python, *args):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    env["OMP_NUM_THREADS"] = "1"  # with more, spconv's CPU threads race and now and then move boxes by centimetres
    result = subprocess.run([python, *map(str, args)], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def assert_same_boxes(ours, theirs, tolerance=2e-3):
    """In any order. Returns, for each of ours, the index of theirs."""
    assert len(ours) == len(theirs) > 0
    differences = ours[:, None, : theirs.shape[1]] - theirs
    differences[..., 6] = wrap_angle(differences[..., 6])
    distances = np.abs(differences).max(axis=2)
    assert distances.min(axis=1).max() < tolerance
    assert distances.min(axis=0).max() < tolerance
    return distances.argmin(axis=1)
