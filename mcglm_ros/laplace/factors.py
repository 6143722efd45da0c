"""Kronecker factors of the Fisher, and the posterior that they define."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.sites import as_matrix

STORAGE_JITTER = 1e-7  # of the trace: bounds the negative eigenvalues that rounding to float32 can leave


@dataclass(frozen=True)
class Kronecker:
    """A layer's Fisher is `a` (x) blockdiag(`g`), for its weights as the matrix that `weight_matrices` gives."""

    a: Tensor  # [inputs, inputs]
    g: Tensor  # [blocks, outputs of a block, the same]


def weight_matrices(model: CenterPoint) -> dict[str, Tensor]:
    """Every layer that can have factors, as [outputs, inputs]. In the head the last input is the bias.

    A transposed conv maps one input cell to a square of output cells, so its rows are (y, x, channel).
    """

    def with_bias(weight: Tensor, bias: Tensor | None) -> Tensor:
        assert bias is not None
        return torch.cat([as_matrix(weight), bias[:, None]], dim=1)

    matrices = {
        name: layer.weight.permute(2, 3, 0, 1).flatten(0, 2) if layer.upsample else as_matrix(layer.weight)
        for name, layer in model.trunk_layers().items()
    }
    matrices["shared"] = with_bias(model.shared.weight, model.shared.bias)
    for t, task in enumerate(model.task_heads):
        matrices[f"tasks.{t}.hidden"] = with_bias(task.hidden.weight, task.hidden.bias)
        sizes = [model.config.branch_of_output.count(b) for b in range(task.branches)]
        for b, rows in enumerate(with_bias(task.out.weight, task.out.bias).split(sizes)):
            matrices[f"tasks.{t}.out.{b}"] = rows
    return matrices


def layers_at_depth(model: CenterPoint, depth: str) -> list[str]:
    skipped = {"head": ("blocks.", "neck."), "neck": ("blocks.",), "backbone": ()}[depth]
    return [name for name in weight_matrices(model) if not name.startswith(skipped)]


def best_prior_precision(factors: dict[str, Kronecker], model: CenterPoint) -> float:
    """The maximum of the Laplace marginal likelihood: precision * |weights|^2 = sum of e / (e + precision)."""
    matrices = weight_matrices(model)
    norm = sum(float(matrices[name].double().square().sum()) for name in factors)
    spectra = [
        [torch.linalg.eigvalsh(m.double().cpu()).clamp(min=0).flatten() for m in (f.a, f.g)] for f in factors.values()
    ]
    eigenvalues = torch.cat([torch.outer(a, g).flatten() for a, g in spectra])
    low, high = -6.0, 9.0
    for _ in range(40):
        precision = 10 ** ((low + high) / 2)
        if precision * norm < float((eigenvalues / (eigenvalues + precision)).sum()):
            low = math.log10(precision)
        else:
            high = math.log10(precision)
    return float(precision)


class LayerPosterior:
    """Covariance A^-1 (x) G^-1 with factored damping, as roots: A^-1 = L_A L_A^T and G^-1 = L_G L_G^T."""

    def __init__(self, factors: Kronecker, prior_precision: float) -> None:
        a, g = factors.a.double(), factors.g.double()
        mean_a, mean_g = (float(m.diagonal(dim1=-2, dim2=-1).mean()) for m in (a, g))
        balance = math.sqrt(mean_a / mean_g) if mean_a > 0 and mean_g > 0 else 1.0
        self.inputs, self.outputs = len(a), g.shape[0] * g.shape[1]

        def cholesky(matrix: Tensor, damping: float, mean: float) -> Tensor:
            matrix = matrix.clone()
            matrix.diagonal(dim1=-2, dim2=-1).add_(damping + STORAGE_JITTER * mean * matrix.shape[-1])
            upper: Tensor = torch.linalg.cholesky(matrix).mT
            return upper

        self._upper_a = cholesky(a, math.sqrt(prior_precision) * balance, mean_a)
        upper_g = cholesky(g, math.sqrt(prior_precision) / balance, mean_g)
        self.root_g: Tensor = torch.linalg.inv(upper_g)

    def _root_a_times(self, columns: Tensor) -> Tensor:
        product: Tensor = torch.linalg.solve_triangular(self._upper_a, columns, upper=True)
        return product

    @cached_property
    def root_a(self) -> Tensor:
        return self._root_a_times(torch.eye(self.inputs, dtype=torch.float64))

    def input_draws(self, k: int, generator: torch.Generator) -> Tensor:
        """L_A Z^T for k perturbations, [inputs, k outputs]."""
        return self._root_a_times(torch.randn(self.inputs, k * self.outputs, generator=generator).double())

    def draws(self, k: int, generator: torch.Generator) -> Tensor:
        """k perturbations L_G Z L_A^T of the weight matrix, [k, outputs, inputs]."""
        whitened = self.input_draws(k, generator).T.reshape(k, len(self.root_g), -1, self.inputs)
        return (self.root_g @ whitened).flatten(1, 2)
