"""One task of the CenterPoint head: a dense heatmap, and regression at chosen cells only."""

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.shapes import EXACT, Shapes
from mcglm_ros.centerpoint.sites import around, as_matrix, conv_inputs


class Task(nn.Module):
    """The regression branches lie side by side in `hidden`; row o of `out` reads branch `branch_of_output[o]`."""

    branch_of_output: Tensor

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        shared, width, outputs = config.shared_width, config.branch_width, config.branch_of_output
        self.branches = outputs[-1] + 1
        self.heat_hidden = Layer(shared, width, 3)
        self.heat = nn.Conv2d(width, classes, 3, padding=1)
        self.hidden = Layer(shared, self.branches * width, 3)
        self.out = nn.Conv2d(width, len(outputs), 3, padding=1)
        self.register_buffer("branch_of_output", torch.tensor(outputs), persistent=False)

    def branch_features(self, shared: Tensor, cells: Tensor, shapes: Shapes = EXACT) -> Tensor:
        """[cells, 9, branches, width] on the 3x3 square round each cell. Neighbouring cells share the work."""
        sites, inverse = shapes.distinct(around(cells, shared))
        hidden = self.hidden.at_rows(conv_inputs(shared, sites)) * (sites >= 0)[:, None]
        return hidden.index_select(0, inverse.flatten()).view(len(cells), 9, self.branches, self.out.in_channels)

    def outputs(self, features: Tensor) -> Tensor:
        """Raw outputs [cells, outputs] from `branch_features`."""
        assert self.out.bias is not None
        own_branch = self.branch_of_output[:, None] == torch.arange(self.branches, device=features.device)
        weight = as_matrix(self.out.weight).unflatten(1, (9, 1, -1)) * own_branch[:, None, :, None]
        return torch.addmm(self.out.bias, features.flatten(1), weight.flatten(1).T)

    def regress(self, shared: Tensor, cells: Tensor) -> Tensor:
        return self.outputs(self.branch_features(shared, cells))
