"""Covariance from k passes with perturbed weights: `finite-difference`, `sampling` and `dropout`."""

import torch
from torch import Tensor

from mcglm_ros.centerpoint.decode import decode
from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.sites import around, conv_inputs
from mcglm_ros.geometry import wrap_angle
from mcglm_ros.laplace.factors import layers_at_depth, weight_matrices
from mcglm_ros.laplace.trunk import as_weight

PASS_BATCH = 11
DROPOUT_RATE = 0.1


def dropout_draws(model: CenterPoint, k: int, generator: torch.Generator) -> dict[str, Tensor]:
    """Dropping input channels of the head's layers, written as perturbations of their weights."""
    matrices, draws = weight_matrices(model), {}
    for name in layers_at_depth(model, "head"):
        kept = torch.rand(k, 1, matrices[name].shape[1] // 9, generator=generator) >= DROPOUT_RATE
        change = (kept / (1 - DROPOUT_RATE) - 1).repeat(1, 1, 9)
        draws[name] = matrices[name].cpu() * torch.nn.functional.pad(change, (0, 1))
    return draws


def box_spread(changes: Tensor) -> Tensor:
    """The sample covariance [n, 9, 9] of k changes [k, n, 9] to each box."""
    changes[..., 6] = wrap_angle(changes[..., 6])
    centred = (changes - changes.mean(dim=0)).permute(1, 2, 0)
    return centred @ centred.mT / (len(changes) - 1)


def _affine(rows: Tensor, matrices: Tensor) -> Tensor:
    """Rows [k or 1, n, ..., inputs] through matrices [k, outputs, inputs + 1]."""
    flat = rows.flatten(1, -2)
    if len(rows) == 1:  # one product for all k, without copying the rows
        product = (flat[0] @ matrices[..., :-1].flatten(0, 1).T).unflatten(1, matrices.shape[:2]).transpose(0, 1)
    else:
        product = flat @ matrices[..., :-1].mT
    return (product + matrices[:, None, :, -1]).unflatten(1, rows.shape[1:-1])


class Perturbed:
    """The sample covariance of (boxes at weights + step * draw - boxes at weights) / step, at the detector's own cells.

    A small step is the paper's finite difference, and needs float64. A step of 1 is Monte Carlo integration.
    """

    def __init__(self, model: CenterPoint, draws: dict[str, Tensor], step: float, dtype: torch.dtype) -> None:
        self.model, self.step, self.dtype = model, step, dtype
        self.matrices = {name: matrix.to(dtype) for name, matrix in weight_matrices(model).items()}
        # The first pass is the unperturbed one.
        self.draws = {
            name: torch.cat([torch.zeros_like(d[:1]), d]).float().to(model.device) for name, d in draws.items()
        }
        self.has_trunk = any(name in draws for name in model.trunk_layers())

    def __call__(self, seen: Pass) -> Tensor:
        """[boxes, 9, 9] in float64, for a pass with at least one box."""
        cells = seen.joined("cells")
        squares, passes = around(cells, seen.shared, 2), []
        batch = 1 if self.has_trunk else PASS_BATCH
        for start in range(0, len(self.draws["shared"]), batch):
            weights = {
                name: self.matrices[name] + self.step * d[start : start + batch].to(self.dtype)
                for name, d in self.draws.items()
            }
            neck = self._neck(seen, weights) if self.has_trunk else seen.neck
            shared = (
                _affine(conv_inputs(neck, squares).to(self.dtype)[None], weights["shared"]).relu()
                * (squares >= 0)[..., None]
            )
            raw = self._branches(seen, shared, weights)
            passes.append(decode(raw, cells, seen.shared.shape[-1], self.model.config).double())
        boxes = torch.cat(passes)
        return box_spread(boxes[1:] - boxes[0]) / self.step**2

    def _neck(self, seen: Pass, weights: dict[str, Tensor]) -> Tensor:
        def run(name: str, layer: Layer, x: Tensor) -> Tensor:
            if name not in weights:
                return layer.forward(x)
            return layer.convolve(
                x.to(self.dtype), as_weight(layer, weights[name][0]), layer.bias.to(self.dtype)
            ).relu_()

        return self.model.trunk(self.model.canvas(seen.voxels), run)

    def _branches(self, seen: Pass, shared: Tensor, weights: dict[str, Tensor]) -> Tensor:
        """Raw outputs [k, n, outputs] from the shared conv's 5x5 squares [k, n, 25, channels]."""
        windows = shared.unflatten(2, (5, 5)).unfold(2, 3, 1).unfold(3, 3, 1).movedim(4, -1).flatten(4).flatten(2, 3)
        outputs = []
        by_task = windows.split([len(found.cells) for found in seen.tasks], dim=1)
        for t, (task, found, rows) in enumerate(zip(self.model.task_heads, seen.tasks, by_task)):
            if len(found.cells):
                hidden = (
                    _affine(rows, weights[f"tasks.{t}.hidden"]).relu()
                    * (around(found.cells, seen.shared) >= 0)[..., None]
                )
                branches = enumerate(hidden.chunk(task.branches, dim=-1))
                outputs.append(
                    torch.cat([_affine(h.flatten(2), weights[f"tasks.{t}.out.{b}"]) for b, h in branches], dim=-1)
                )
        return torch.cat(outputs, dim=1)
