"""Temperature scaling, with the epistemic and the aleatoric variance weighted apart."""

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.calibration.residuals import robust_nll
from mcglm_ros.geometry import Array

MIN_OBJECTS = 25  # a class with fewer distinct objects takes the pooled temperatures
POOLED_PRIOR, CLASS_PRIOR = 2.0, 0.5  # standard deviations of the log weights
LOG_LIMIT = 9.0


@torch.enable_grad()
def _fit(variances: Tensor, errors: Tensor, start: Tensor, prior: float, repeats: float) -> Tensor:
    """Log weights [2, 9] that minimise the NLL, held near `start` where the data say little."""
    known, errors = errors.isfinite(), errors.nan_to_num()
    logs = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([logs], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        nll = robust_nll(errors, (variances * logs.clamp(-LOG_LIMIT, LOG_LIMIT).exp()).sum(dim=1))
        total = ((nll * known).sum() / repeats + ((logs - start) / prior).square().sum() / 2) * repeats / len(errors)
        total.backward()
        return total

    optimizer.step(loss)
    return logs.detach().clamp(-LOG_LIMIT, LOG_LIMIT)


def fit_temperatures(variances: Array, errors: Array, labels: Array, instances: Array, classes: int) -> Tensor:
    """[classes, 2, 9] from epistemic and aleatoric variances [n, 2, 9] and errors [n, 9], NaN where unknown."""
    repeats = len(instances) / len(np.unique(instances))  # one object's errors are far from independent
    parts, residuals = torch.from_numpy(variances), torch.from_numpy(errors)
    pooled = _fit(parts, residuals, torch.zeros(2, 9, dtype=torch.float64), POOLED_PRIOR, repeats)
    logs = pooled.repeat(classes, 1, 1)
    for label in range(classes):
        if len(np.unique(instances[labels == label])) >= MIN_OBJECTS:
            logs[label] = _fit(parts[labels == label], residuals[labels == label], pooled, CLASS_PRIOR, repeats)
    return logs.exp()
