"""Telling what kind of input a path is, and reading several as one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mcglm_ros.data.frame import Frame, Source
from mcglm_ros.data.nuscenes import NuScenes, table_folders
from mcglm_ros.data.options import ReadOptions
from mcglm_ros.data.point_files import SUFFIXES, PointFile
from mcglm_ros.errors import InputError

BAG_SUFFIXES = (".bag", ".mcap", ".db3")


def _open(path: Path, options: ReadOptions) -> list[Source]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_file() and path.suffix.lower() in SUFFIXES:
        return [PointFile(path, options.intensity_scale)]
    if path.suffix in BAG_SUFFIXES or path.name == "metadata.yaml" or (path / "metadata.yaml").is_file():
        from mcglm_ros.data.bags import Bag

        return [Bag(path.parent if path.name == "metadata.yaml" else path, options)]
    if path.is_dir() and table_folders(path):
        return [NuScenes(path, options.sweeps, options.scenes, options.exclude, options.intensity_scale)]
    inside = sorted(path.iterdir()) if path.is_dir() else []
    files = [
        f
        for f in inside
        if f.suffix.lower() in SUFFIXES + BAG_SUFFIXES
        and not f.name.startswith(".")
        and not f.name.endswith(".classes.bin")
    ]
    if not files:
        raise InputError(
            f"{path} is not a nuScenes root, a bag, a point file ({', '.join(SUFFIXES)}) or a folder of them"
        )
    return [source for file in files for source in _open(file, options)]


class Inputs:
    def __init__(self, paths: Sequence[Path], options: ReadOptions) -> None:
        self.sources = [source for path in paths for source in _open(path, options)]
        self._mount = options.mount
        self.description = repr(([str(path.resolve()) for path in paths], options))
        if not len(self):
            raise InputError(
                "the inputs hold no frames" + (" in the chosen scenes" if options.scenes or options.exclude else "")
            )

    def __len__(self) -> int:
        return sum(map(len, self.sources))

    def __iter__(self) -> Iterator[Callable[[], Frame]]:
        return (partial(self._mounted, load) for source in self.sources for load in source)

    def _mounted(self, load: Callable[[], Frame]) -> Frame:
        return load() if self._mount is None else replace(load(), mount=self._mount)
