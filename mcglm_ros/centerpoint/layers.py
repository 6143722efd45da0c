"""The conv and ReLU unit of the 2D network, and BatchNorm folding."""

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.sites import as_matrix


def fold_norm(weight: Tensor, bias: Tensor | None, norm: dict[str, Tensor], eps: float) -> tuple[Tensor, Tensor]:
    """The weight [out, ...] and bias that do the work of a linear layer followed by a BatchNorm."""
    scale = norm["weight"].double() / (norm["running_var"].double() + eps).sqrt()
    shift = norm["bias"].double() - scale * (norm["running_mean"].double() - (0 if bias is None else bias.double()))
    return (weight.double() * scale.view(-1, *[1] * (weight.ndim - 1))).float(), shift.float()


class Layer(nn.Module):
    """Conv and ReLU. A BatchNorm stands between them only while training from scratch.

    With `upsample` it is a transposed conv whose kernel equals its stride. Its weight is [out, in, y, x] like any
    other.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, upsample: bool = False) -> None:
        super().__init__()
        self.kernel, self.stride, self.upsample = kernel, stride, upsample
        self.padding = 1 if kernel == 3 and stride != 3 else 0
        self.weight = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(outputs, inputs, kernel, kernel)))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.norm: nn.BatchNorm2d | None = None

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.upsample:
            return nn.functional.conv_transpose2d(x, weight.transpose(0, 1), bias, self.stride)
        return nn.functional.conv2d(x, weight, bias, self.stride, self.padding)

    def forward(self, x: Tensor) -> Tensor:
        if self.norm is not None:
            return self.activate(self.convolve(x, self.weight, None))
        return self.convolve(x, self.weight, self.bias).relu_()

    def activate(self, y: Tensor) -> Tensor:
        """What follows a conv that left out the bias."""
        return (y + self.bias[:, None, None] if self.norm is None else self.norm(y)).relu_()

    def at_rows(self, rows: Tensor) -> Tensor:
        """The same at single cells, from what `conv_inputs` gives."""
        if self.norm is not None:
            return self.activate((rows @ as_matrix(self.weight).T)[..., None, None])[..., 0, 0]
        return torch.addmm(self.bias, rows, as_matrix(self.weight).T).relu_()

    def add_norm(self) -> None:
        self.norm = nn.BatchNorm2d(len(self.bias), momentum=0.02)

    def fold(self) -> None:
        if self.norm is not None:
            self.weight.data, self.bias.data = fold_norm(self.weight.data, None, self.norm.state_dict(), self.norm.eps)
            self.norm = None
