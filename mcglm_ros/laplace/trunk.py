"""The layers below the head: their weights as matrices, their gradients and their tangents."""

from collections.abc import Collection

from torch import Tensor, nn

from mcglm_ros.centerpoint.engine import Pass
from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.network import CenterPoint


def as_weight(layer: Layer, matrix: Tensor) -> Tensor:
    """The inverse of `weight_matrices` for one trunk layer, over any leading dimensions."""
    if layer.upsample:
        return matrix.unflatten(-2, (layer.kernel, layer.kernel, -1)).movedim((-4, -3), (-2, -1))
    return matrix.unflatten(-1, (layer.kernel, layer.kernel, -1)).movedim(-1, -3)


def input_rows(layer: Layer, x: Tensor, positions: Tensor) -> Tensor:
    """What the layer's weight matrix multiplies at some of its flat positions."""
    table = x[0].permute(1, 2, 0)
    if layer.upsample:
        return table.flatten(0, 1)[positions]
    padded = nn.functional.pad(table, (0, 0, *[layer.padding] * 4))
    windows = padded.unfold(0, layer.kernel, layer.stride).unfold(1, layer.kernel, layer.stride)
    return windows[positions // windows.shape[1], positions % windows.shape[1]].permute(0, 2, 3, 1).flatten(1)


def output_rows(layer: Layer, y: Tensor) -> Tensor:
    """A map of the layer's outputs, as one row for each position of its weight matrix."""
    size = layer.kernel if layer.upsample else 1
    return y[0].unflatten(2, (-1, size)).unflatten(1, (-1, size)).permute(1, 3, 2, 4, 0).flatten(2).flatten(0, 1)


def differentiable_pass(
    model: CenterPoint, canvas: Tensor, names: Collection[str]
) -> tuple[Tensor, dict[str, tuple[Tensor, Tensor]]]:
    """The shared conv's output, with a graph back to the named layers; and their inputs and pre-activations."""
    recorded = {}

    def run(name: str, layer: Layer, x: Tensor) -> Tensor:
        y = layer.convolve(x, layer.weight, layer.bias)
        if name in names:
            recorded[name] = x.detach(), y.requires_grad_()
        return y.relu()

    return model.shared(model.trunk(canvas, run)), recorded


def neck_tangents(model: CenterPoint, seen: Pass, perturbations: dict[str, Tensor]) -> Tensor:
    """The neck's derivatives [k, channels, y, x] along k weight perturbations [k, out, in, y, x], as one batch."""
    unperturbed = seen.neck.new_empty(0)

    def run(name: str, layer: Layer, tangent: Tensor) -> Tensor:
        if name not in perturbations:
            return unperturbed
        x, y = seen.recorded[name]
        change = layer.convolve(x, perturbations[name].flatten(0, 1), None)[0].unflatten(0, (-1, y.shape[1]))
        if tangent is not unperturbed:
            change = layer.convolve(tangent, layer.weight, None).add_(change)
        return change.mul_(y > 0)

    return model.trunk(unperturbed, run)
