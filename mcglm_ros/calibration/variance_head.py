"""Direct modelling: a small network on frozen features that corrects the default log sigmas."""

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.calibration.evidence import Evidence
from mcglm_ros.calibration.residuals import robust_nll
from mcglm_ros.geometry import Array

HIDDEN = 48
STEPS = 700
BATCH = 512
CALIBRATION_LOSS_WEIGHT = 0.05
MAX_CORRECTION = 3.0  # in log sigma, so that an unfamiliar input cannot give a wild answer

Weights = dict[str, Tensor]


def head_inputs(evidence: Evidence, classes: int) -> Tensor:
    boxes = evidence.boxes
    aspect = 2 * (boxes[:, 6] - np.arctan2(boxes[:, 1], boxes[:, 0]))  # end-on or side-on to the sensor
    columns = [
        evidence.features,
        np.eye(classes)[evidence.labels],
        np.log1p(evidence.point_counts),
        np.log1p(evidence.ranges),
        evidence.scores,
        evidence.heading_norms,
        np.minimum(evidence.spans, 0.5),
        np.log(boxes[:, 3:6]),
        np.log1p(np.hypot(boxes[:, 7], boxes[:, 8])),
        np.cos(aspect),
    ]
    return torch.from_numpy(np.column_stack(columns)).float()


def corrections(weights: Weights, inputs: Tensor, dropout: Tensor | float = 1.0) -> Tensor:
    """[n, 9] to add to the log sigmas."""
    x = ((inputs - weights["mean"]) / weights["scale"]).clamp(-6, 6)
    hidden = torch.nn.functional.silu(x @ weights["w1"] + weights["b1"]) * dropout
    return MAX_CORRECTION * torch.tanh((hidden @ weights["w2"] + weights["b2"]) / MAX_CORRECTION)


@torch.enable_grad()
def train_head(inputs: Tensor, errors: Tensor, known: Tensor) -> Weights:
    """Gaussian NLL plus Feng's calibration loss |sigma^2 - error^2|. `errors` are in units of the default sigma."""
    generator = torch.Generator().manual_seed(0)
    trained = {
        "w1": torch.randn(inputs.shape[1], HIDDEN, generator=generator) / inputs.shape[1] ** 0.5,
        "b1": torch.zeros(HIDDEN),
        "w2": torch.zeros(HIDDEN, 9),
        "b2": torch.zeros(9),
    }
    weights = trained | {"mean": inputs.mean(dim=0), "scale": inputs.std(dim=0) + 0.05}
    decay = min(2000 / len(inputs), 10.0)  # few boxes leave little more than the default model
    groups = [{"params": [t.requires_grad_()], "weight_decay": decay * (t.ndim == 2)} for t in trained.values()]
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(inputs), (BATCH,), generator=generator)
        dropout = (torch.rand(BATCH, HIDDEN, generator=generator) > 0.1) / 0.9
        variance = (2 * corrections(weights, inputs[rows], dropout)).exp()
        feng = (variance - errors[rows].square()).abs() / variance.detach()
        loss = robust_nll(errors[rows], variance) + CALIBRATION_LOSS_WEIGHT * feng
        optimizer.zero_grad()
        (loss * known[rows]).mean().backward()
        optimizer.step()
        schedule.step()
    return {name: tensor.detach() for name, tensor in weights.items()}


def head_sigmas(weights: Weights, evidence: Evidence, classes: int, default: Array) -> Array:
    return default * corrections(weights, head_inputs(evidence, classes)).exp().numpy()
