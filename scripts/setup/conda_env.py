"""Installs conda-forge packages into a folder. usage: conda_env.py CACHE PREFIX SPEC..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(cache: Path, prefix: Path, specs: list[str]) -> None:
    records = await solve(
        ["conda-forge"], specs, gateway=Gateway(cache / "index"), virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    os._exit(0)  # the installer's threads can crash an ordinary exit
