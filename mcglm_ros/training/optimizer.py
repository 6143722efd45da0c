"""Muon for the convolutions, AdamW for the rest. torch.optim.Muon takes no conv weights and always uses bfloat16."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from mcglm_ros.devices import ALONE, Group, has_quick_bfloat16

WEIGHT_DECAY = 0.05
USUAL_RMS = 0.2  # of a weight that was trained under a BatchNorm


def _orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Newton-Schulz steps that bring every singular value near 1. Padding with zeros lets them run as one batch."""
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    batch = wide[0].new_zeros(len(wide), max(map(len, wide)), max(matrix.shape[1] for matrix in wide))
    parts = [slot[: len(matrix), : matrix.shape[1]].copy_(matrix) for slot, matrix in zip(batch, wide)]
    x = batch / (batch.norm(dim=(1, 2), keepdim=True) + 1e-7)
    with torch.autocast(x.device.type, torch.bfloat16, enabled=has_quick_bfloat16(x.device)):
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    batch.copy_(x)
    return [part if part.shape == matrix.shape else part.T for part, matrix in zip(parts, matrices)]


class Optimizer:
    def __init__(self, model: nn.Module, relative: bool) -> None:
        """Folded BatchNorms leave some layers' weights a hundred times the size of others'. With `relative`, a tensor
        that starts out small takes small steps.
        """
        self.scales = {
            p: (p.detach().square().mean().sqrt() / USUAL_RMS).clamp(0.01, 1).item() if relative else 1.0
            for p in model.parameters()
        }
        inner = {
            name
            for name, p in model.named_parameters()
            if p.ndim == 4 and not name.endswith((".heat.weight", ".out.weight"))
        }
        self.convs = [p for name, p in model.named_parameters() if name in inner]
        self.momenta = [torch.zeros_like(p) for p in self.convs]
        rest: dict[float, list[Tensor]] = defaultdict(list)
        for name, p in model.named_parameters():
            if name not in inner:
                rest[self.scales[p]].append(p)
        self.adam = torch.optim.AdamW([{"params": ps} for ps in rest.values()], betas=(0.9, 0.98), weight_decay=0.0)

    @torch.no_grad()
    def step(self, rate: float, group: Group = ALONE) -> None:
        """The processes share out the work of orthogonalising."""
        directions = []
        for weight, momentum in zip(self.convs, self.momenta):
            assert weight.grad is not None
            directions.append(weight.grad.lerp(momentum.lerp_(weight.grad, 0.07), 0.93).flatten(1))
        own = directions[group.rank :: group.size]
        # A GPU waits for launches, and a CPU would work on the padding.
        batches = [own] if own and own[0].is_cuda else [[ahead] for ahead in own]
        results = (direction for batch in batches for direction in _orthogonalised(batch))
        directions = [next(results) if i % group.size == group.rank else d.zero_() for i, d in enumerate(directions)]
        group.add_up_all(directions)
        for weight, direction in zip(self.convs, directions):
            size = 0.2 * max(direction.shape) ** 0.5 * self.scales[weight]  # gives the update AdamW's usual magnitude
            weight.mul_(1 - rate * WEIGHT_DECAY).sub_(direction.reshape(weight.shape), alpha=rate * size)
        for entry in self.adam.param_groups:
            entry["lr"] = rate * self.scales[entry["params"][0]]
        self.adam.step()

    def state(self) -> dict[str, Tensor]:
        adam = {
            f"adam.{i}.{key}": value
            for i, entry in self.adam.state_dict()["state"].items()
            for key, value in entry.items()
        }
        return adam | {f"momentum.{i}": momentum for i, momentum in enumerate(self.momenta)}

    def restore(self, state: dict[str, Tensor]) -> None:
        for i, momentum in enumerate(self.momenta):
            momentum.copy_(state[f"momentum.{i}"])
        adam: dict[int, dict[str, Tensor]] = {}
        for name, value in state.items():
            if name.startswith("adam."):
                _, index, key = name.split(".")
                adam.setdefault(int(index), {})[key] = value
        self.adam.load_state_dict(self.adam.state_dict() | {"state": adam})
