"""A whole frame's work as one CUDA graph: one copy to the device, one launch, and one copy back."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.centerpoint.shapes import HEADROOM, FixedShapes, Shapes
from mcglm_ros.geometry import Array

USUAL_POINTS = 400_000

Work = Callable[[Tensor, Tensor, Shapes], dict[str, Tensor]]  # of points, a score threshold and shapes


class Replay:
    """Runs the work with fixed shapes. A cloud that needs more room than any before it is run again with more.

    On a CPU it does the same without the graph, which is how it is tested where there is no GPU.
    """

    def __init__(self, work: Work, device: torch.device) -> None:
        self.work, self.device, self.shapes = work, device, FixedShapes()
        self._threshold = torch.zeros((), device=device)
        self._reserve(USUAL_POINTS)
        self._stream = None
        if device.type == "cuda":  # a graph cannot be captured on the default stream
            self._stream = torch.cuda.Stream(device)
            torch.cuda.synchronize(device)  # the weights were sent on that one

    def _reserve(self, points: int) -> None:
        self._graph: torch.cuda.CUDAGraph | None = None
        self._sent = torch.empty(points, 5, pin_memory=self._threshold.is_cuda)
        self._points = torch.empty(points, 5, device=self.device)

    def packed(self, points: Tensor, threshold: Tensor) -> Tensor:
        """Every result in one flat float64 tensor. This is what the graph holds."""
        self.shapes.needs = []
        results = self.work(points, threshold, self.shapes) | {"needs": torch.stack(self.shapes.needs)}
        self._layout = {name: tuple(result.shape) for name, result in results.items()}
        return torch.cat([result.flatten().double() for result in results.values()])

    def _run(self) -> dict[str, Array]:
        if self._graph is None:
            self._packed = self.packed(self._points, self._threshold)
            self._received = torch.empty(len(self._packed), dtype=torch.float64, pin_memory=self._packed.is_cuda)
        else:
            self._graph.replay()
        flat = self._received.copy_(self._packed).numpy().copy()  # the one wait for the device
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._layout.values()])
        return {name: part.reshape(shape) for (name, shape), part in zip(self._layout.items(), np.split(flat, ends))}

    def _capture(self) -> None:
        """A run without the graph has just made the constants and the libraries' handles."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
            packed = self.packed(self._points, self._threshold)
        self._graph, self._packed = graph, packed

    def __call__(self, points: Array, threshold: float) -> dict[str, Array]:
        count = len(points)
        if count > len(self._points):
            self._reserve(int(HEADROOM * count))
        with torch.cuda.stream(self._stream):
            self._points[:count].copy_(self._sent[:count].copy_(torch.from_numpy(points)), non_blocking=True)
            self._points[count:].fill_(torch.nan)
            self._threshold.fill_(threshold)
            while self.shapes.grow((results := self._run()).pop("needs").astype(int).tolist()):
                self._graph = None
            if self._graph is None and self._points.is_cuda:
                self._capture()
        return results
