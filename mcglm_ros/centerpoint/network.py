"""The CenterPoint network: encoder, backbone, neck and head."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.head import Task
from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.pillars import PillarEncoder
from mcglm_ros.centerpoint.slices import SliceEncoder
from mcglm_ros.centerpoint.sparse import SparseEncoder
from mcglm_ros.centerpoint.voxels import Voxels

Run = Callable[[str, Layer, Tensor], Tensor]


def scatter_pillars(features: Tensor, cells: Tensor, shape: Sequence[int]) -> Tensor:
    """A channels-last map [batch, channels, y, x] for shape (batch, y, x), zero except at the flat `cells`.

    The cell just past the last one takes the padding.
    """
    canvas = features.new_zeros(shape[0] * shape[1] * shape[2] + 1, features.shape[1]).index_copy_(0, cells, features)
    return canvas[:-1].view(*shape, -1).permute(0, 3, 1, 2)


class CenterPoint(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        pillar_encoder = SliceEncoder if config.slices else PillarEncoder
        self.encoder = SparseEncoder(config) if config.sparse_widths else pillar_encoder(config)
        channels = self.encoder.channels if isinstance(self.encoder, SparseEncoder) else config.pillar_widths[-1]
        self.block_layers: list[list[Layer]] = []
        for width, depth, stride in zip(config.block_widths, config.block_depths, config.block_strides):
            self.block_layers.append(
                [Layer(channels, width, 3, stride), *(Layer(width, width, 3) for _ in range(depth))]
            )
            channels = width
        self.neck_layers = []
        for inputs, width, scale in zip(config.block_widths, config.neck_widths, config.neck_scales):
            size = round(max(scale, 1 / scale))
            self.neck_layers.append(Layer(inputs, width, size, size, upsample=scale > 1))
        self.task_heads = [Task(config, len(classes)) for classes in config.tasks]

        self.blocks = nn.ModuleList(map(nn.ModuleList, self.block_layers))
        self.neck = nn.ModuleList(self.neck_layers)
        self.shared = Layer(sum(config.neck_widths), config.shared_width, 3)
        self.tasks = nn.ModuleList(self.task_heads)
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def canvas(self, voxels: Voxels) -> Tensor:
        """The encoder's bird's-eye map of a cloud that occupies at least one cell."""
        features = self.encoder(voxels)
        if isinstance(self.encoder, SparseEncoder):
            return features
        (nx, ny, _), (x, y, z) = self.config.grid, voxels.coords.unbind(1)
        return scatter_pillars(features, (z * ny + y) * nx + x, (1, ny, nx))

    def trunk(self, x: Tensor, run: Run = lambda name, layer, x: layer(x)) -> Tensor:
        """Backbone and neck. `run` applies one layer, so that a caller can record or perturb the pass."""
        scales = []
        for b, (block, neck) in enumerate(zip(self.block_layers, self.neck_layers)):
            for j, layer in enumerate(block):
                x = run(f"blocks.{b}.{j}", layer, x)
            scales.append(run(f"neck.{b}", neck, x))
        return torch.cat(scales, dim=1)

    def layers(self) -> dict[str, Layer]:
        return {name: module for name, module in self.named_modules() if isinstance(module, Layer)}

    def trunk_layers(self) -> dict[str, Layer]:
        return {name: layer for name, layer in self.layers().items() if name.startswith(("blocks.", "neck."))}
