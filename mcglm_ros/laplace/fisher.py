"""Accumulating KFAC factors, one frame at a time.

The likelihood is Gaussian on the raw regression outputs at the cells that hold objects, so no label values are needed.
G sums g g^T over boxes, outputs and positions. A is the mean of a a^T, each position weighted by its |g|^2: the mostly
empty map then counts for nothing, and the product has the trace of the true position-wise sum.
"""

import torch
from torch import Tensor

from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.sites import around, conv_inputs
from mcglm_ros.laplace.factors import Kronecker, layers_at_depth, weight_matrices
from mcglm_ros.laplace.jacobians import head_jacobians
from mcglm_ros.laplace.trunk import differentiable_pass, input_rows, output_rows

# The likelihood's standard deviations: about a trained CenterPoint's errors on nuScenes.
POSITION_NOISE_M = 0.15
OTHER_NOISE = (0.1, 0.08, 0.08, 0.08, 0.15, 0.15, 0.3, 0.3)  # z, log sizes, sin, cos, velocity
TRUNK_POSITIONS = 1024  # drawn by gradient energy, for each trunk layer and frame
ROW_CHUNK = 2048
COLUMN_BLOCK = 640


def output_noise(model: CenterPoint) -> Tensor:
    config = model.config
    noise = [POSITION_NOISE_M / cell for cell in config.head_cell_m] + list(OTHER_NOISE)
    return model.shared.weight.new_tensor(noise[: len(config.branch_of_output)])


class Fisher:
    """`sums` is float64, adds up across processes, and has a size that does not depend on the number of frames."""

    def __init__(self, model: CenterPoint, depth: str) -> None:
        self.model, self.names = model, layers_at_depth(model, depth)
        self.trunk = {name: layer for name, layer in model.trunk_layers().items() if name in self.names}
        matrices = weight_matrices(model)
        shapes: dict[str, tuple[int, ...]] = {"boxes": ()}
        for name in self.names:
            (outputs, inputs), blocks = (
                matrices[name].shape,
                model.task_heads[0].branches if name.endswith("hidden") else 1,
            )
            shapes |= {
                f"{name}.a": (inputs, inputs),
                f"{name}.g": (blocks, outputs // blocks, outputs // blocks),
                f"{name}.energy": (),
            }
        self.sums = {key: torch.zeros(shape, dtype=torch.float64, device=model.device) for key, shape in shapes.items()}

    def _add_inputs(self, name: str, rows: Tensor, energy: Tensor) -> None:
        """Only the blocks on and below the diagonal are filled: half the work."""
        total = self.sums[f"{name}.a"]
        rows = (
            torch.nn.functional.pad(rows.double(), (0, len(total) - rows.shape[1]), value=1.0)
            * energy.double().sqrt()[:, None]
        )
        for start in range(0, len(total), COLUMN_BLOCK):
            stop = start + COLUMN_BLOCK
            total[start:stop, :stop].addmm_(rows[:, start:stop].T, rows[:, :stop])
        self.sums[f"{name}.energy"] += energy.double().sum()

    def _add_conv(
        self, name: str, feature_map: Tensor, squares: Tensor, gradients: Tensor, block_of_output: Tensor
    ) -> None:
        sites, inverse = squares.unique(return_inverse=True)
        g = gradients.flatten(1, 2).double()
        energy = g.new_zeros(len(sites)).index_add_(0, inverse.flatten(), g.square().sum(dim=(0, 2)))
        for some, weights in zip(sites.split(ROW_CHUNK), energy.split(ROW_CHUNK)):
            self._add_inputs(name, conv_inputs(feature_map, some), weights)
        self.sums[f"{name}.g"].index_add_(0, block_of_output, g.mT @ g)

    @torch.no_grad()
    def add(self, seen: Pass, cells_by_task: list[Tensor], seed: int) -> None:
        precision_root = 1 / output_noise(self.model)
        gradients = []
        for t, (task, cells) in enumerate(zip(self.model.task_heads, cells_by_task)):
            if not len(cells):
                continue
            features, branch = task.branch_features(seen.shared, cells), task.branch_of_output
            hidden, shared = (
                g * precision_root[:, None, None, None] for g in head_jacobians(task, seen.shared, cells, features)
            )
            self._add_conv(f"tasks.{t}.hidden", seen.shared, around(cells, seen.shared), hidden, branch)
            for b in range(task.branches):
                self._add_inputs(f"tasks.{t}.out.{b}", features[:, :, b].flatten(1), features.new_ones(len(cells)))
                self.sums[f"tasks.{t}.out.{b}.g"] += len(cells) * precision_root[branch == b].double().square().diag()
            gradients.append(shared)
        if gradients:
            squares = around(torch.cat(cells_by_task), seen.shared, 2)
            self._add_conv("shared", seen.neck, squares, torch.cat(gradients, dim=1), torch.zeros_like(branch))
            self.sums["boxes"] += len(squares)
            if self.trunk:
                self._add_trunk(seen, cells_by_task, precision_root, torch.Generator().manual_seed(seed))

    def _add_trunk(
        self, seen: Pass, cells_by_task: list[Tensor], precision_root: Tensor, generator: torch.Generator
    ) -> None:
        """One backward pass with a random sign on every output, which leaves g g^T unbiased."""
        with torch.enable_grad():
            shared, recorded = differentiable_pass(self.model, self.model.canvas(seen.voxels), self.trunk)
            raw = torch.cat([task.regress(shared, cells) for task, cells in zip(self.model.task_heads, cells_by_task)])
            signs = torch.randint(2, raw.shape, generator=generator).to(raw) * 2 - 1
            gradients = torch.autograd.grad(raw, [y for _, y in recorded.values()], signs * precision_root)
        for (name, (x, _)), gradient in zip(recorded.items(), gradients):
            g = output_rows(self.trunk[name], gradient).double()
            energy = g.square().sum(dim=1)
            self.sums[f"{name}.g"] += g.T @ g
            if (share := energy.sum() / TRUNK_POSITIONS) > 0:
                marks = (torch.arange(TRUNK_POSITIONS) + torch.rand(1, generator=generator)).to(share) * share
                positions, repeats = (
                    torch.searchsorted(energy.cumsum(0), marks).clamp(max=len(g) - 1).unique(return_counts=True)
                )
                self._add_inputs(name, input_rows(self.trunk[name], x, positions), repeats * share)

    def factors(self, scale: float = 1.0) -> dict[str, Kronecker]:
        """`scale` is how many frames each added frame stands for."""
        factors = {}
        for name in self.names:
            lower = self.sums[f"{name}.a"].tril() / self.sums[f"{name}.energy"].clamp(min=1e-300)
            factors[name] = Kronecker(
                (lower + lower.tril(-1).T).float().cpu(), (scale * self.sums[f"{name}.g"]).float().cpu()
            )
        return factors
