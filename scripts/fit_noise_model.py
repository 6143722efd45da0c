"""Fits the default noise model to a trained CenterPoint's errors.

usage: scripts/env python scripts/fit_noise_model.py NUSCENES_ROOT RESULTS.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from mcglm_ros.calibration.noise import NOISE_MODEL, noise_inputs
from mcglm_ros.calibration.residuals import errors_in_box_axes, match, robust_nll
from mcglm_ros.data.nuscenes import NuScenes
from mcglm_ros.evaluation.submission import read_results
from mcglm_ros.geometry import transform_boxes

CLASS_OFFSET_PRIOR = 0.3  # in log sigma
NEIGHBOURING_FRAMES = 10  # errors of one object in frames this close count as one


def main(root: Path, results_file: Path) -> None:
    data, results = NuScenes(root), read_results(results_file)
    rows = []
    for scene, index in data.keyframes:
        scan = scene.scans[index]
        labels, found = data.labels(scan), results[scan.sample]
        labels = labels[labels.point_counts > 0]
        boxes = transform_boxes(np.linalg.inv(data.pose(scan)), found.boxes)
        matched = match(boxes, found.names, np.argsort(-found.scores), labels.boxes, labels.names)
        hit = matched >= 0
        errors = errors_in_box_axes(boxes[hit], labels.boxes[matched[hit]])[:, :7]
        rows.append((noise_inputs(boxes[hit], found.scores[hit]), errors, found.names[hit]))
    inputs, errors, names = (np.concatenate(column) for column in zip(*rows))
    classes, class_rows = np.unique(names, return_inverse=True)

    weights, offsets = (
        torch.zeros(n, 7, dtype=torch.float64, requires_grad=True) for n in (inputs.shape[1], len(classes))
    )
    optimizer = torch.optim.LBFGS([weights, offsets], max_iter=500, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        variance = (2 * (torch.tensor(inputs) @ weights + offsets[torch.from_numpy(class_rows)])).exp()
        total = robust_nll(torch.tensor(errors), variance).sum() / NEIGHBOURING_FRAMES
        total = total + (offsets / CLASS_OFFSET_PRIOR).square().sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    by_class = dict(zip(classes.tolist(), offsets.detach().numpy().round(3).tolist()))
    model = {"boxes": len(errors), "weights": weights.detach().numpy().round(3).tolist(), "class_offsets": by_class}
    NOISE_MODEL.write_text(json.dumps(model) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
