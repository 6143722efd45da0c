"""Reading layers out of an exported ONNX graph, by walking back from its outputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from mcglm_ros.centerpoint.importers.parts import Unit
from mcglm_ros.centerpoint.layers import fold_norm
from mcglm_ros.errors import InputError

# What a pillar encoder does besides its linear layers: moving axes, pooling, and repeating the pooled value.
_ENCODER_OPS = {
    "MatMul",
    "BatchNormalization",
    "Relu",
    "ReduceMax",
    "Transpose",
    "Concat",
    "Tile",
    "Expand",
    "Shape",
    "Gather",
    "Unsqueeze",
}
_ENCODER_OPS |= {
    "Squeeze",
    "Constant",
    "ConstantOfShape",
    "Cast",
    "Reshape",
    "Identity",
    "Equal",
    "Where",
    "Mul",
    "Slice",
}


@dataclass(frozen=True)
class Conv:
    unit: Unit
    scale: float  # of the map: 1 / stride, or the stride of a transposed conv
    source: str  # the value that it reads


def _attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


class Graph:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        try:
            self.graph = onnx.load(path).graph
        except (DecodeError, OSError) as error:
            raise InputError(f"{path.name} is not a whole ONNX file: {error}") from error
        self.producers = {output: node for node in self.graph.node for output in node.output}
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.inputs = [value.name for value in self.graph.input if value.name not in self.constants]

    def producer(self, value: str, *types: str) -> Any:
        node = self.producers.get(value)
        if node is None or node.op_type not in types:
            found = node.op_type if node else "nothing"
            raise InputError(
                f"{self.name} is not a CenterPoint that we know: {found} makes '{value}', not {' or '.join(types)}"
            )
        return node

    def tensor(self, value: str) -> Tensor:
        if value in self.constants:
            return torch.tensor(onnx.numpy_helper.to_array(self.constants[value])).float()
        node = self.producer(value, "Identity", "Constant")
        return (
            self.tensor(node.input[0])
            if node.input
            else torch.tensor(onnx.numpy_helper.to_array(_attributes(node)["value"])).float()
        )

    def _folded(self, weight: Tensor, bias: Tensor | None, norm: Any) -> Unit:
        statistics = dict(zip(("weight", "bias", "running_mean", "running_var"), map(self.tensor, norm.input[1:])))
        return fold_norm(weight, bias, statistics, _attributes(norm).get("epsilon", 1e-5))

    def conv(self, value: str, relu: bool = True) -> Conv:
        """The conv, with its BatchNorm if the exporter left one, that makes `value`."""
        value = self.producer(value, "Relu").input[0] if relu else value
        node = last = self.producer(value, "Conv", "ConvTranspose", "BatchNormalization")
        if last.op_type == "BatchNormalization":
            node = self.producer(last.input[0], "Conv", "ConvTranspose")
        weight, options = self.tensor(node.input[1]), _attributes(node)
        stride, padding = options.get("strides", [1])[0], set(options.get("pads", [0]))
        if (
            options.get("group", 1) != 1
            or set(options.get("dilations", [1])) != {1}
            or padding != {int(weight.shape[-1] == 3)}
        ):
            raise InputError(
                f"{self.name}: the conv that makes '{value}' has groups, dilation or padding that CenterPoint's do not"
            )
        if node.op_type == "ConvTranspose":
            weight = weight.transpose(0, 1)
        bias = self.tensor(node.input[2]) if len(node.input) > 2 else torch.zeros(len(weight))
        unit = (weight, bias) if node is last else self._folded(weight, bias, last)
        return Conv(unit, stride if node.op_type == "ConvTranspose" else 1 / stride, node.input[0])

    def pillar_layers(self) -> list[Unit]:
        products, norms = (
            [node for node in self.graph.node if node.op_type == op] for op in ("MatMul", "BatchNormalization")
        )
        if (unknown := {node.op_type for node in self.graph.node} - _ENCODER_OPS) or not 0 < len(products) == len(
            norms
        ):
            raise InputError(
                f"{self.name} is not layers of linear, BatchNorm, ReLU and max ({', '.join(sorted(unknown))})"
            )
        return [self._folded(self.tensor(product.input[1]).T, None, norm) for product, norm in zip(products, norms)]
