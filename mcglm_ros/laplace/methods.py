"""The epistemic covariance methods, by name."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.calibration.calibration import well_conditioned
from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.choices import MAX_K
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array
from mcglm_ros.laplace.factors import LayerPosterior
from mcglm_ros.laplace.linearised import Linearised
from mcglm_ros.laplace.perturbed import Perturbed, dropout_draws

PAPER_STEP = 1e-7
MAX_DRAWN_WEIGHTS = 250_000_000

Method = Callable[[Pass], Tensor]


def make_method(
    name: str,
    model: CenterPoint,
    layers: dict[str, LayerPosterior],
    k: int,
    seed: int = 0,
    step: float = PAPER_STEP,
    dtype: torch.dtype = torch.float64,
) -> Method:
    """`step` and `dtype` are those of `finite-difference`."""
    generator = torch.Generator().manual_seed(seed)
    if name == "exact":
        return Linearised(model, layers, None, generator)
    drawn = layers.keys() & model.trunk_layers() if name == "mcglm" else layers.keys()
    weights = sum(layers[layer].inputs * layers[layer].outputs for layer in drawn)
    fewest, most = 1 if name == "mcglm" else 2, min(MAX_K, MAX_DRAWN_WEIGHTS // max(weights, 1))
    if not fewest <= k <= most:
        raise InputError(f"k must be from {fewest} to {most} for {name} with these factors, not {k}")
    if name == "mcglm":
        return Linearised(model, layers, k, generator)
    if name == "dropout":
        return Perturbed(model, dropout_draws(model, k, generator), 1.0, torch.float32)
    draws = {layer: posterior.draws(k, generator).float() for layer, posterior in layers.items()}
    return Perturbed(model, draws, 1.0, torch.float32) if name == "sampling" else Perturbed(model, draws, step, dtype)


def checked(covariances: Array) -> Array:
    """A method's result, fit for use."""
    if not np.isfinite(covariances).all():
        raise InputError("the covariance overflowed; the cloud holds values far outside what the model was trained on")
    return well_conditioned(covariances)
