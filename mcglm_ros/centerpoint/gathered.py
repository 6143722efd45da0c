"""A dense layer on a GPU, run by the kernel that also serves the sparse ones."""

from functools import cache

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.sites import as_matrix


@cache  # never evicted: a CUDA graph holds these addresses
def _links(height: int, width: int, kernel: int, stride: int, padding: int, device: torch.device) -> Tensor:
    """[y, x, taps] the cells that each output reads."""
    cells = torch.arange(height * width, dtype=torch.int32, device=device).view(height, width)
    cells = nn.functional.pad(cells, (padding,) * 4, value=-1)
    return cells.unfold(0, kernel, stride).unfold(1, kernel, stride).flatten(2).contiguous()


class Gathered:
    """An upsampling layer is a 1x1 conv with channels for each of the cells that it writes."""

    def __init__(self, layer: Layer) -> None:
        self.window = (1, 1, 0) if layer.upsample else (layer.kernel, layer.stride, layer.padding)
        self.scale = layer.stride if layer.upsample else 1
        matrix = layer.weight.permute(2, 3, 0, 1).flatten(0, 2) if layer.upsample else as_matrix(layer.weight)
        self.matrix, self.bias = matrix.contiguous(), layer.bias.repeat(self.scale**2)

    def conv_relu(self, x: Tensor) -> Tensor:
        """On one map."""
        from mcglm_ros.centerpoint.gather_kernel import convolve

        links, scale = _links(*x.shape[2:], *self.window, x.device), self.scale
        rows = convolve(x[0].permute(1, 2, 0).flatten(0, 1), links.flatten(0, 1), self.matrix, self.bias, relu=True)
        height, width, _ = links.shape
        cells = rows.view(height, width, scale, scale, -1).transpose(1, 2)
        return cells.reshape(1, height * scale, width * scale, -1).permute(0, 3, 1, 2)
