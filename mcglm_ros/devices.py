"""Choosing a device, and joining the other processes of a torchrun job."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from mcglm_ros.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    name = name.strip().lower()
    if name in ("auto", "cuda") and torch.cuda.is_available():
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if name in ("auto", "cpu"):
        return torch.device("cpu")
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in available:
        raise InputError(f"device '{name}' is not available; choose from {', '.join(['auto', 'cpu', *available])}")
    return torch.device(name)


def full_precision() -> AbstractContextManager[None]:
    """TensorFloat-32, cuDNN's default, has too few digits to keep the detector's own boxes.

    cuDNN must then time its algorithms, since its guess can be seventy times slower than the best.
    """
    return torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True, allow_tf32=False)


def has_quick_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies them itself. Any other emulates that, far more slowly than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class Group:
    """The processes that share a job; by default, this one alone."""

    rank: int = 0
    size: int = 1

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def add_up_all(self, tensors: list[Tensor]) -> None:
        """In place, and in one exchange."""
        if self.size > 1:
            sums = self.add_up(torch.cat([tensor.flatten() for tensor in tensors]))
            for tensor, total in zip(tensors, sums.split([tensor.numel() for tensor in tensors])):
                tensor.copy_(total.view(tensor.shape))


ALONE = Group()


@contextmanager
def process_group(device: torch.device) -> Iterator[Group]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Group(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
