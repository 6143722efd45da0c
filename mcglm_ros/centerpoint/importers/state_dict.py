"""Taking a CenterPoint's layers out of a framework's state dict, strictly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile

import torch
from torch import Tensor

from mcglm_ros.centerpoint.importers.parts import BRANCHES, Parts, Unit
from mcglm_ros.centerpoint.layers import fold_norm
from mcglm_ros.errors import InputError

_BOOKKEEPING = ("num_batches_tracked", "global_step")


@dataclass(frozen=True)
class Layout:
    """Where a framework keeps each part. Pairs are a conv's suffix and its BatchNorm's."""

    pillar: str
    sparse: str
    stages: Sequence[tuple[str, str, str]]  # two residual blocks, and the prefix of the strided conv that follows them
    blocks: str
    first_conv: int  # a block's first conv comes after a padding layer in some frameworks
    neck: str
    shared: tuple[str, str]
    tasks: str
    branch_names: tuple[str, ...]  # heatmap, then BRANCHES
    branch_layers: tuple[str, str, str]  # hidden conv, its BatchNorm, last conv
    eps: dict[str, float] = field(default_factory=dict)  # by part, where it is not the usual


class _Reader:
    def __init__(self, state: dict[str, Tensor], layout: Layout) -> None:
        self.left, self.layout = dict(state), layout

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix + ".") for name in self.left)

    def numbered(self, prefix: str, start: int = 0, step: int = 1) -> Iterator[int]:
        if not self.has(f"{prefix}.{start}"):
            raise InputError(f"the checkpoint has no tensors under {prefix}.{start}")
        return takewhile(lambda i: self.has(f"{prefix}.{i}"), count(start, step))

    def take(self, name: str) -> Tensor:
        if name not in self.left:
            raise InputError(f"the checkpoint has no tensor {name}")
        return self.left.pop(name).detach().float()

    def unit(self, conv: str, norm: str, part: str, order: Sequence[int] | None = None) -> Unit:
        weight = self.take(f"{conv}.weight")
        statistics = {key: self.take(f"{norm}.{key}") for key in ("weight", "bias", "running_mean", "running_var")}
        weight = weight.permute(*order) if order else weight
        if len(weight) != len(statistics["weight"]):
            raise InputError(f"{conv}.weight has {len(weight)} outputs, but {norm} has {len(statistics['weight'])}")
        eps = self.layout.eps.get(part, 1e-5 if part == "head" else 1e-3)
        return fold_norm(weight, self.left.pop(f"{conv}.bias", None), statistics, eps)

    def pillar(self) -> list[Unit]:
        prefix = self.layout.pillar
        return [self.unit(f"{prefix}.{i}.linear", f"{prefix}.{i}.norm", "encoder") for i in self.numbered(prefix)]

    def sparse(self) -> list[Unit]:
        prefix = self.layout.sparse
        # The first conv has fewer inputs than outputs, so it tells the three layouts apart; square ones cannot.
        shape = self.left.get(f"{prefix}.conv_input.0.weight", torch.empty(0, 0, 0, 0, 0)).shape
        order = (0, 4, 1, 2, 3) if shape[0] != 3 else (4, 3, 0, 1, 2) if shape[3] < shape[4] else (3, 4, 0, 1, 2)
        pairs = [("conv_input.0", "conv_input.1")]
        for *residuals, strided in self.layout.stages:
            pairs += [(f"{block}.conv{i}", f"{block}.bn{i}") for block in residuals for i in (1, 2)]
            pairs.append((f"{strided}.0", f"{strided}.1"))
        return [self.unit(f"{prefix}.{conv}", f"{prefix}.{norm}", "encoder", order) for conv, norm in pairs]

    def block(self, prefix: str) -> list[Unit]:
        return [
            self.unit(f"{prefix}.{j}", f"{prefix}.{j + 1}", "backbone")
            for j in self.numbered(prefix, self.layout.first_conv, 3)
        ]

    def task(self, prefix: str) -> dict[str, tuple[Unit, Unit]]:
        branches = {}
        for ours, theirs in zip(("heat", *BRANCHES), self.layout.branch_names):
            if ours != "velocity" or self.has(f"{prefix}.{theirs}"):
                conv, norm, last = (f"{prefix}.{theirs}.{suffix}" for suffix in self.layout.branch_layers)
                branches[ours] = self.unit(conv, norm, "head"), (self.take(f"{last}.weight"), self.take(f"{last}.bias"))
        return branches


def read_parts(state: dict[str, Tensor], layout: Layout, voxel: bool, transposed: Sequence[bool]) -> Parts:
    """`transposed` says which neck layers are transposed convs: a 1x1 one has the same shape either way."""
    if deformable := [
        name for name in state if any(mark in name for mark in ("conv_offset", "feature_adapt", "conv_adaption"))
    ]:
        raise InputError(f"deformable-convolution (dcn) models are not supported; this one has {deformable[0]}")
    reader, neck = _Reader(state, layout), layout.neck
    parts = Parts(
        [] if voxel else reader.pillar(),
        reader.sparse() if voxel else [],
        [reader.block(f"{layout.blocks}.{b}") for b in reader.numbered(layout.blocks)],
        [
            reader.unit(f"{neck}.{b}.0", f"{neck}.{b}.1", "neck", (1, 0, 2, 3) if t else None)
            for b, t in enumerate(transposed)
        ],
        reader.unit(*layout.shared, "head"),
        [reader.task(f"{layout.tasks}.{t}") for t in reader.numbered(layout.tasks)],
    )
    if unknown := [name for name in reader.left if not name.endswith(_BOOKKEEPING)]:
        raise InputError(f"the checkpoint has {len(unknown)} tensors that are not CenterPoint's, such as {unknown[0]}")
    return parts
