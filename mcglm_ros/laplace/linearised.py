"""The covariance of the linearised model: `mcglm` and `exact`.

A conv layer with input patches a_p and output gradients g_p adds, to the covariance of one box's raw outputs,

    sum over p, q of  (a_p^T A^-1 a_q) (g_p^T G^-1 g_q)

`exact` takes the first factor as r_p . r_q with r = L_A^T a. `mcglm` takes r = Z L_A^T a / sqrt(k C_out), which is k
perturbed passes as one conv; every one of its k C_out channels is an independent draw. Layers with fewer inputs than
that are cheaper exactly, and are taken so.
"""

from functools import partial

import torch
from torch import Tensor

from mcglm_ros.centerpoint.decode import decode_jacobian
from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.shapes import Shapes
from mcglm_ros.centerpoint.sites import around, as_matrix, conv_inputs, read
from mcglm_ros.centerpoint.winograd import Winograd
from mcglm_ros.laplace.factors import LayerPosterior
from mcglm_ros.laplace.jacobians import head_jacobians
from mcglm_ros.laplace.trunk import as_weight, differentiable_pass, input_rows, neck_tangents, output_rows

TANGENT_BATCH = 10
ROOT_BLOCKS = 3
CPU_BOX_BATCH, GPU_BOX_BATCH = 64, 512  # on a CPU, a batch's gradients should stay in cache


class _Root:
    """An upper triangular L_A [..., inputs + 1, inputs + 1], in blocks of columns that leave out most of its zeros."""

    def __init__(self, root: Tensor) -> None:
        self.blocks, end = [], 0
        for columns in root.tensor_split(ROOT_BLOCKS, dim=-1):
            end = min(end + columns.shape[-1], root.shape[-1] - 1)
            self.blocks.append(columns[..., :end, :].contiguous())
        self.bias = root[..., -1:, -1:].clone()

    def __call__(self, rows: Tensor) -> Tensor:
        """L_A^T a for each row, where a is the row and then a one."""
        r = torch.cat([rows[..., : block.shape[-2]] @ block for block in self.blocks], dim=-1)
        r[..., -1:] += self.bias
        return r


def _kernel(feature_map: Tensor, cells: Tensor, radius: int, root: _Root | Winograd, shapes: Shapes) -> Tensor:
    """r_p . r_q over the square round each cell, [n, square, square]."""
    if isinstance(root, Winograd):  # one tile a box
        r = root.tiles(read(feature_map, around(cells, feature_map, radius + 1))).add_(root.bias)
    else:
        sites, inverse = shapes.distinct(around(cells, feature_map, radius))
        r = root(conv_inputs(feature_map, sites))
        r = r.index_select(0, inverse.flatten()).view(*inverse.shape, -1)
    return r @ r.mT


def _contract(kernel: Tensor, gradients: Tensor, root_g: Tensor) -> Tensor:
    """[n, outputs, outputs] from gradients [outputs, n, cells, channels]."""
    whitened = (gradients.flatten(1, 2) @ root_g).view_as(gradients)
    return whitened.flatten(2).transpose(0, 1) @ (kernel @ whitened).flatten(2).permute(1, 2, 0)


class Linearised:
    """`k` is None for the exact covariance. The draws are made once, so the same cloud gives the same answer."""

    def __init__(
        self, model: CenterPoint, layers: dict[str, LayerPosterior], k: int | None, generator: torch.Generator
    ) -> None:
        self.model, self.k = model, k

        def ready(tensor: Tensor) -> Tensor:
            return tensor.to(model.shared.weight).contiguous()

        shared = layers["shared"]
        self.shared_a: _Root | Winograd
        if k is None or k * shared.outputs >= shared.inputs:
            self.shared_a = _Root(ready(shared.root_a))
        else:
            draws = ready(shared.input_draws(k, generator) / (k * shared.outputs) ** 0.5)
            self.shared_a = Winograd(as_weight(model.shared, draws[:-1].T), draws[-1], tile=5)
        self.shared_g = ready(shared.root_g[0])
        self.tasks = []
        for t, task in enumerate(model.task_heads):
            hidden, outs = layers[f"tasks.{t}.hidden"], [layers[f"tasks.{t}.out.{b}"] for b in range(task.branches)]
            out_g = torch.block_diag(*(out.root_g[0] @ out.root_g[0].T for out in outs))
            hidden_g = hidden.root_g[list(model.config.branch_of_output)]
            out_a = _Root(ready(torch.stack([out.root_a for out in outs])))
            self.tasks.append((_Root(ready(hidden.root_a)), ready(hidden_g), out_a, ready(out_g)))

        self.trunk = {name: layer for name, layer in model.trunk_layers().items() if name in layers}
        if k is None:
            self.trunk_roots = {
                name: (ready(layers[name].root_a), ready(layers[name].root_g[0])) for name in self.trunk
            }
        else:
            self.trunk_draws = {
                name: ready(as_weight(layer, layers[name].draws(k, generator))) for name, layer in self.trunk.items()
            }

    def __call__(self, seen: Pass) -> Tensor:
        """[boxes, 9, 9] in float64, for a pass with at least one box."""
        batch, shapes = CPU_BOX_BATCH if seen.shared.is_cpu else GPU_BOX_BATCH, seen.voxels.shapes
        squares, jobs, done = seen.joined("cells").split(4 * batch), [], 0
        kernels = torch.cat([_kernel(seen.neck, cells, 2, self.shared_a, shapes) for cells in squares])
        for index, found in enumerate(seen.tasks):
            for start in range(0, len(found.cells), batch):
                cells, features = found.cells[start : start + batch], found.features[start : start + batch]
                jobs.append(
                    partial(self._head, seen, index, cells, features, kernels[done : (done := done + len(cells))])
                )
        parts, gradients = zip(*shapes.side_by_side(jobs))

        raw = torch.cat(parts)
        if self.trunk:
            raw += (
                self._exact_trunk(seen)
                if self.k is None
                else self._sampled_trunk(seen, torch.cat(gradients, dim=1), self.k)
            )
        jacobian = decode_jacobian(seen.joined("raw"), seen.joined("boxes"), self.model.config).double()
        return jacobian @ raw.double() @ jacobian.mT

    def _head(self, seen: Pass, index: int, cells: Tensor, features: Tensor, kernels: Tensor) -> tuple[Tensor, Tensor]:
        """For some boxes of one task: the head's share of the covariance, and the gradients at the shared conv."""
        task, (hidden_a, hidden_g, out_a, out_g) = self.model.task_heads[index], self.tasks[index]
        through_hidden, through_shared = head_jacobians(task, seen.shared, cells, features)
        shared = _contract(kernels, through_shared, self.shared_g)
        hidden = _contract(_kernel(seen.shared, cells, 1, hidden_a, seen.voxels.shapes), through_hidden, hidden_g)
        r, branch = out_a(features.permute(2, 0, 1, 3).flatten(2)), task.branch_of_output
        out = r.square().sum(dim=2)[branch].T[:, None] * out_g
        return shared + hidden * (branch[:, None] == branch) + out, through_shared

    def _sampled_trunk(self, seen: Pass, through_shared: Tensor, k: int) -> Tensor:
        weight, squares, changes = as_matrix(self.model.shared.weight), around(seen.joined("cells"), seen.shared, 2), []
        for start in range(0, k, TANGENT_BATCH):
            batch = {name: draws[start : start + TANGENT_BATCH] for name, draws in self.trunk_draws.items()}
            for tangent in neck_tangents(self.model, seen, batch):
                changes.append((through_shared * (conv_inputs(tangent[None], squares) @ weight.T)).sum(dim=(2, 3)).T)
        stacked = torch.stack(changes, dim=2)
        return stacked @ stacked.mT / k

    @torch.enable_grad()
    def _exact_trunk(self, seen: Pass) -> Tensor:
        """One backward pass for each output of each box: the cost that MC-GLM avoids."""
        shared, recorded = differentiable_pass(self.model, self.model.canvas(seen.voxels), self.trunk)
        raw = torch.cat([task.regress(shared, found.cells) for task, found in zip(self.model.task_heads, seen.tasks)])
        covariances = []
        for outputs in raw:
            rows = []
            for output in outputs:
                whitened = []
                gradients = torch.autograd.grad(output, [y for _, y in recorded.values()], retain_graph=True)
                for (name, (x, _)), gradient in zip(recorded.items(), gradients):
                    (root_a, root_g), g = self.trunk_roots[name], output_rows(self.trunk[name], gradient)
                    positions = g.any(dim=1).nonzero()[:, 0]
                    whitened.append(
                        ((g[positions] @ root_g).T @ input_rows(self.trunk[name], x, positions) @ root_a).flatten()
                    )
                rows.append(torch.cat(whitened))
            jacobian = torch.stack(rows)
            covariances.append(jacobian @ jacobian.T)
        return torch.stack(covariances)
