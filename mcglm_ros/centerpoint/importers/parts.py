"""A foreign network with its BatchNorms folded, and its translation into our own conventions.

Every difference in input order, size order or heading is linear, so it goes into the weights. Boxes and
covariances then need no conversion at run time.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.model_file import build_model
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.errors import InputError

Unit = tuple[Tensor, Tensor]  # weight [out, in, ...] and bias
BRANCHES = ("offset", "z", "size", "rotation", "velocity")
POINT_FEATURES = ("x", "y", "z", "intensity", "lag")
_PILLAR_INPUTS = (*POINT_FEATURES, "mean x", "mean y", "mean z", "centre x", "centre y", "centre z")


@dataclass(frozen=True)
class Parts:
    pillar: list[Unit]
    sparse: list[Unit]  # weights as Conv3d's
    blocks: list[list[Unit]]
    neck: list[Unit]
    shared: Unit
    tasks: list[dict[str, tuple[Unit, Unit]]]  # hidden and last conv of "heat" and of each of BRANCHES


@dataclass(frozen=True)
class Conventions:
    features: tuple[str, ...]  # the point values that the network takes, in order
    intensity_scale: float = 255
    centred_xyz: bool = False  # mmdetection3d's `legacy`: the offsets from the cell centre overwrite x, y and z
    old_boxes: bool = False  # sizes are width, length, height, and yaw is -angle - pi / 2
    cos_first: bool = False


def _on_our_inputs(weight: Tensor, names: list[str], ours: tuple[str, ...], conventions: Conventions) -> Tensor:
    if weight.shape[1] != len(names) or not set(names) <= set(ours):
        raise InputError(
            f"the first layer takes {weight.shape[1]} inputs, but the config gives {len(names)}: {', '.join(names)}"
        )
    result = weight.new_zeros(len(weight), len(ours), *weight.shape[2:])
    for column, name in enumerate(names):
        result[:, ours.index(name)] += weight[:, column] * (
            conventions.intensity_scale / 255 if name == "intensity" else 1
        )
    return result


def _encoder(parts: Parts, conventions: Conventions) -> dict[str, Unit]:
    names = list(conventions.features)
    if parts.sparse:
        convs = [
            (_on_our_inputs(parts.sparse[0][0], names, POINT_FEATURES, conventions), parts.sparse[0][1]),
            *parts.sparse[1:],
        ]
        return {
            f"encoder.convs.{i}": (weight.flatten(2).permute(2, 1, 0), bias) for i, (weight, bias) in enumerate(convs)
        }
    weight, bias = parts.pillar[0]
    centre = list(_PILLAR_INPUTS[8 : 10 if weight.shape[1] == len(names) + 5 else 11])
    if conventions.centred_xyz:
        names[: len(centre)] = centre
    first = _on_our_inputs(weight, [*names, *_PILLAR_INPUTS[5:8], *centre], _PILLAR_INPUTS, conventions)
    return {f"encoder.layers.{i}": unit for i, unit in enumerate([(first, bias), *parts.pillar[1:]])}


def _task(branches: dict[str, tuple[Unit, Unit]], conventions: Conventions) -> dict[str, Unit]:
    hidden, out = (
        [torch.cat([branches[name][layer][i] for name in BRANCHES if name in branches]) for i in (0, 1)]
        for layer in (0, 1)
    )
    if len(out[0]) != (10 if "velocity" in branches else 8):
        raise InputError(f"the head has {len(out[0])} regression outputs; 8, or 10 with velocity, are supported")
    for tensor in out:
        if conventions.cos_first:
            tensor[[6, 7]] = tensor[[7, 6]]
        if conventions.old_boxes:
            tensor[[3, 4]], tensor[[6, 7]] = tensor[[4, 3]], -tensor[[7, 6]]
    return {
        "heat_hidden": branches["heat"][0],
        "heat": branches["heat"][1],
        "hidden": (hidden[0], hidden[1]),
        "out": (out[0], out[1]),
    }


def assemble(parts: Parts, conventions: Conventions, **settings: Any) -> CenterPoint:
    """`settings` are the fields of ModelConfig that the weights' shapes do not give."""
    classes = [len(task["heat"][1][1]) for task in parts.tasks]
    if classes != [len(task) for task in settings["tasks"]]:
        raise InputError(f"the heatmaps have {classes} classes, but the config's tasks are {settings['tasks']}")
    if not len(parts.blocks) == len(parts.neck) == len(settings["block_strides"]) == len(settings["neck_scales"]):
        raise InputError(
            f"the weights have {len(parts.blocks)} blocks and "
            f"{len(parts.neck)} neck layers; the config must agree with both"
        )
    config = ModelConfig(
        pillar_widths=tuple(len(bias) for _, bias in parts.pillar),
        sparse_widths=tuple(len(bias) for _, bias in parts.sparse[::5]),
        block_widths=tuple(len(block[0][1]) for block in parts.blocks),
        block_depths=tuple(len(block) - 1 for block in parts.blocks),
        neck_widths=tuple(len(bias) for _, bias in parts.neck),
        shared_width=len(parts.shared[1]),
        branch_width=len(parts.tasks[0]["heat"][0][1]),
        velocity="velocity" in parts.tasks[0],
        **settings,
    )
    units = _encoder(parts, conventions) | {"shared": parts.shared}
    for b, (block, neck) in enumerate(zip(parts.blocks, parts.neck)):
        units |= {f"blocks.{b}.{j}": unit for j, unit in enumerate(block)} | {f"neck.{b}": neck}
    for t, task in enumerate(parts.tasks):
        units |= {f"tasks.{t}.{name}": unit for name, unit in _task(task, conventions).items()}
    if broken := [name for name, unit in units.items() if not all(tensor.isfinite().all() for tensor in unit)]:
        raise InputError(f"the weights of {broken[0]} hold NaN or infinity")
    return build_model(
        config, {f"{name}.{kind}": t for name, unit in units.items() for kind, t in zip(("weight", "bias"), unit)}
    )
