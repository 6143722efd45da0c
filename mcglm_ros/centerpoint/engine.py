"""The detector's pass over one cloud, by the fastest route that gives the same numbers."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.decode import TaskBoxes, find_boxes
from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.shapes import EXACT, Shapes
from mcglm_ros.centerpoint.sparse import Sites, convolve_sites
from mcglm_ros.centerpoint.voxels import Voxels, voxelize
from mcglm_ros.centerpoint.winograd import Winograd
from mcglm_ros.devices import full_precision
from mcglm_ros.stopwatch import Stopwatch

WINOGRAD_MIN_CHANNELS = 64  # below this its transforms cost what it saves
SPARSE_ENTRY_MIN_CELLS = 2**17  # and below this a dense first conv is as quick
FIRST_LAYER = "blocks.0.0"


@dataclass(frozen=True)
class Pass:
    """One pass, with what the uncertainty methods reuse."""

    voxels: Voxels
    neck: Tensor
    shared: Tensor
    recorded: dict[str, tuple[Tensor, Tensor]]  # input and output of the trunk layers that were asked for
    tasks: list[TaskBoxes]

    def joined(self, field: str) -> Tensor:
        """One field of every task's boxes."""
        return torch.cat([getattr(task, field) for task in self.tasks])


class Engine:
    """Holds transformed copies of the model's weights, which must not change afterwards."""

    def __init__(self, model: CenterPoint) -> None:
        self.model, tasks = model, model.task_heads
        # Every task's first heatmap conv reads the same map, so they run as one.
        heat = Layer(model.config.shared_width, len(tasks) * model.config.branch_width, 3)
        heat.weight = nn.Parameter(torch.cat([task.heat_hidden.weight for task in tasks]), requires_grad=False)
        heat.bias = nn.Parameter(torch.cat([task.heat_hidden.bias for task in tasks]), requires_grad=False)
        self._heat = heat
        self._heat_taps = [task.heat.weight.flip(2, 3).permute(0, 2, 3, 1).flatten(0, 2) for task in tasks]
        self._heat_bias = torch.cat([task.heat.get_parameter("bias") for task in tasks])

        cpu, (nx, ny, _) = model.device.type == "cpu", model.config.grid
        self._sparse_entry = cpu and not model.config.sparse_widths and nx * ny >= SPARSE_ENTRY_MIN_CELLS
        self._winograd = {
            layer: Winograd(layer.weight, layer.bias, tile=4)
            for layer in (*model.trunk_layers().values(), model.shared, heat)
            if cpu and (layer.kernel, layer.stride) == (3, 1) and layer.weight.shape[1] >= WINOGRAD_MIN_CHANNELS
        }

    def _apply(self, layer: Layer, x: Tensor) -> Tensor:
        return self._winograd[layer].conv_relu(x) if layer in self._winograd else layer.forward(x)

    def _first_conv(self, layer: Layer, features: Tensor, voxels: Voxels) -> Tensor:
        """Straight from the occupied pillars, without the mostly empty map of them."""
        nx, ny, _ = self.model.config.grid
        sites, links = Sites.of(voxels, (1, ny, nx)).strided((1, 3, 3), (1, layer.stride, layer.stride), (0, 1, 1))
        weights = layer.weight.flatten(2).permute(2, 1, 0).contiguous()
        values = convolve_sites(features, links, weights, layer.bias, len(sites.keys))
        (_, height, width), (_, y, x) = sites.grid, sites.coords()
        result = layer.bias.relu().expand(height * width, -1).contiguous().index_copy_(0, y * width + x, values.relu_())
        return result.view(1, height, width, -1).permute(0, 3, 1, 2)

    def heatmaps(self, shared: Tensor) -> Tensor:
        """Scores [classes, cells]. Several tasks' last convs have a channel or two each, so they run as products."""
        hidden = self._apply(self._heat, shared)
        if len(self._heat_taps) == 1:
            return self.model.task_heads[0].heat.forward(hidden)[0].flatten(1).contiguous().sigmoid_()
        parts = hidden[0].permute(1, 2, 0).flatten(0, 1).chunk(len(self._heat_taps), dim=1)
        taps = torch.cat([weight @ part.T for weight, part in zip(self._heat_taps, parts)])
        logits = nn.functional.fold(taps, shared.shape[-2:], 3, padding=1)
        return (logits.flatten(1) + self._heat_bias[:, None]).sigmoid_()

    @torch.no_grad()
    def __call__(
        self,
        points: Tensor,
        score_threshold: float | Tensor,
        record: Collection[str] = (),
        watch: Stopwatch | None = None,
        shapes: Shapes = EXACT,
    ) -> Pass | None:
        """None when no point lies in the model's range, unless the shapes are fixed."""
        model, watch, recorded = self.model, watch or Stopwatch(), {}
        voxels = voxelize(points.to(model.device), model.config, shapes)
        if not len(voxels.counts):
            return None
        encoded = model.encoder(voxels) if self._sparse_entry else model.canvas(voxels)
        watch.lap("encoder")

        def run(name: str, layer: Layer, x: Tensor) -> Tensor:
            sparse = self._sparse_entry and name == FIRST_LAYER
            y = self._first_conv(layer, x, voxels) if sparse else self._apply(layer, x)
            if name in record:
                recorded[name] = model.canvas(voxels) if sparse else x, y
            return y

        with full_precision():
            neck = model.trunk(encoded, run)
            watch.lap("backbone")
            shared = self._apply(model.shared, neck)
            tasks = find_boxes(model, shared, self.heatmaps(shared), score_threshold, shapes)
        watch.lap("head")
        return Pass(voxels, neck, shared, recorded, tasks)
