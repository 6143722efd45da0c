"""How a box's raw outputs depend on the pre-activations of the head's layers round its cell."""

import torch
from torch import Tensor

from mcglm_ros.centerpoint.head import Task
from mcglm_ros.centerpoint.sites import around, as_matrix, read


def head_jacobians(task: Task, shared: Tensor, cells: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """For each output's own branch [outputs, n, 9, width], and for the shared conv [outputs, n, 25, channels].

    Cells beyond the map's edge hold zero, so they get no gradient, like a dead ReLU.
    """
    branch, channels = task.branch_of_output, shared.shape[1]
    alive = features.sign().permute(2, 0, 1, 3).index_select(0, branch)
    hidden = as_matrix(task.out.weight).unflatten(1, (1, 9, -1)) * alive
    weight = as_matrix(task.hidden.weight).unflatten(0, (task.branches, -1)).index_select(0, branch)
    taps = torch.bmm(hidden.flatten(1, 2), weight).view(len(branch), len(cells), 3, 3, 3, 3, channels)
    spread = taps.new_zeros(len(branch), len(cells), 5, 5, channels)
    for y in range(3):
        for x in range(3):
            spread[:, :, y : y + 3, x : x + 3] += taps[:, :, y, x]
    return hidden, spread.flatten(2, 3).mul_(read(shared, around(cells, shared, 2)).sign_())
