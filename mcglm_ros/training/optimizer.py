"""Muon for the convolutions, AdamW for the rest. torch.optim.Muon takes no conv weights and always uses bfloat16."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from mcglm_ros.devices import ALONE, Group, has_quick_bfloat16

WEIGHT_DECAY = 0.05
USUAL_RMS = 0.2  # of a weight that was trained under a BatchNorm


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps that bring every singular value near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-7)
    with torch.autocast(x.device.type, torch.bfloat16, enabled=has_quick_bfloat16(x.device)):
        for _ in range(5):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).to(matrix.dtype)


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
        for index, (weight, momentum) in enumerate(zip(self.convs, self.momenta)):
            assert weight.grad is not None
            ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 0.07), 0.93).flatten(1)
            directions.append(_orthogonalised(ahead) if index % group.size == group.rank else ahead.zero_())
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
