"""Keeping freed memory in the process, for the node and the CLI."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and the next frame pays a page fault for every 4 KB."""
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in ((_M_MMAP_THRESHOLD, 32), (_M_TOP_PAD, 64), (_M_TRIM_THRESHOLD, 512)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
