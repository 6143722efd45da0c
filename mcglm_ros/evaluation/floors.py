"""The arithmetic and the memory traffic of each stage, and the least time that they could take on this machine."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from mcglm_ros.centerpoint.shapes import EXACT
from mcglm_ros.geometry import Array
from mcglm_ros.pipeline import Detector
from mcglm_ros.stopwatch import Stopwatch

aten = torch.ops.aten


class _Work(TorchDispatchMode):
    """Adds up the operations of products and convolutions, and the bytes of every tensor that is made."""

    def __init__(self) -> None:
        super().__init__()
        self.flops = self.bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, kind = operator(*args, **(kwargs or {})), operator.overloadpacket
        if count := flop_registry.get(aten.addmm if kind is aten.addmm_ else kind):
            self.flops += count(*args, **(kwargs or {}), out_val=result)
        if kind in (aten._embedding_bag, aten._embedding_bag_forward_only):
            self.flops += 2 * len(args[1]) * args[0].shape[1]
        if not any(value.alias_info for value in operator._schema.returns) and kind is not aten._unsafe_view:
            self.bytes += sum(value.nbytes for value in tree_leaves(result) if isinstance(value, torch.Tensor))
        return result


class _Meter(Stopwatch):
    def __init__(self, work: _Work) -> None:
        super().__init__()
        self.work = work
        self.stages: dict[str, tuple[int, int]] = {}

    def lap(self, stage: str) -> None:
        self.stages[stage] = self.work.flops, self.work.bytes
        self.work.flops = self.work.bytes = 0


def _best_ms(run: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        run()[0, 0].item()
        times.append(1e3 * (time.perf_counter() - start))
    return min(times)


def floors(detector: Detector, points: Array) -> dict[str, dict[str, float]]:
    """The floor is the longer of the arithmetic at the rate of a large product, and the bytes at that of a copy."""
    with _Work() as work:
        detector.on_device(torch.from_numpy(points), detector.score_threshold, EXACT, meter := _Meter(work))
        meter.lap("covariance")
    size = 2048 if detector.model.device.type == "cpu" else 8192
    a, b = torch.rand(2, size, size, device=detector.model.device)
    flop_ms, byte_ms = _best_ms(lambda: a @ b) / (2 * size**3), _best_ms(lambda: a.copy_(b)) / a.nbytes
    return {
        stage: {"gflop": flops / 1e9, "mb": made / 1e6, "floor_ms": max(flops * flop_ms, made * byte_ms)}
        for stage, (flops, made) in meter.stages.items()
    }
