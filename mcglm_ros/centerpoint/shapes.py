"""The steps whose size depends on the data. Everything else in a pass is the same code on a CPU and in a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
HEADROOM = 1.5
USUAL_ROUNDS = 12


@cache
def _constant(values: float | tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def constant(values: float | tuple[float, ...], like: Tensor) -> Tensor:
    """Made once, because a CUDA graph cannot copy from the host. It must not be written to."""
    return _constant(values, like.dtype, like.device)


class Shapes:
    """Each result is as large as its data."""

    fixed = False

    def rows(self, mask: Tensor, usual: int) -> Tensor:
        """The ascending indices where a flat mask holds. `usual` is a count that is seldom passed."""
        return mask.nonzero()[:, 0]

    def distinct(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The values that need working on, and where each of the given ones is among them."""
        some, inverse = values.unique(return_inverse=True)
        return some, inverse

    def owners(self, counts: Tensor, most: int) -> Tensor:
        """Each index as often as its count says. The counts add up to `most` or less."""
        return torch.repeat_interleave(counts)

    def settle(self, step: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
        """Applies `step` until nothing changes."""
        while not torch.equal(state, following := step(state)):
            state = following
        return state

    def side_by_side(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """The results of jobs that do not depend on each other."""
        return [job() for job in jobs]


class FixedShapes(Shapes):
    """No size depends on the data, so the host never waits for the device. Rows are padded with -1.

    A pass notes in `needs` how much room each step wanted. If `grow` then finds one short, the pass was wrong and must
    be run again.
    """

    fixed = True

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.needs: list[Tensor] = []

    def _room(self, usual: int) -> int:
        if len(self.needs) == len(self.sizes):
            self.sizes.append(usual)
        return self.sizes[len(self.needs)]

    def grow(self, needs: list[int]) -> bool:
        before = self.sizes
        self.sizes = [size if need <= size else int(HEADROOM * need) for size, need in zip(before, needs, strict=True)]
        return self.sizes != before

    def rows(self, mask: Tensor, usual: int) -> Tensor:
        size = min(self._room(usual), len(mask))
        self.needs.append(mask.sum())
        wanted = torch.arange(1, size + 1, device=mask.device)
        return torch.where(wanted <= self.needs[-1], torch.searchsorted(mask.cumsum(0), wanted), -1)

    def distinct(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values.flatten(), torch.arange(values.numel(), device=values.device).view_as(values)

    def owners(self, counts: Tensor, most: int) -> Tensor:
        """Those past the counts' sum are padding, and name the last index."""
        slots = torch.arange(most, device=counts.device)
        return torch.searchsorted(counts.cumsum(0), slots, right=True).clamp_(max=len(counts) - 1)

    def settle(self, step: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
        rounds, before = self._room(USUAL_ROUNDS), state
        for _ in range(rounds):
            before, state = state, step(state)
        self.needs.append(rounds * (1 + (state != before).any()))
        return state

    def side_by_side(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """A graph gets a branch for each, since a chain of small kernels leaves most of a GPU idle."""
        if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            return super().side_by_side(jobs)
        trunk, branches, results = torch.cuda.current_stream(), [torch.cuda.Stream() for _ in jobs], []
        for branch, job in zip(branches, jobs):
            branch.wait_stream(trunk)
            with torch.cuda.stream(branch):
                results.append(job())
        for branch in branches:
            trunk.wait_stream(branch)
        return results


EXACT = Shapes()
