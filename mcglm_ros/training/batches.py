"""The batch of each training step. It depends on the seed and the step alone, so a resumed run sees the same data."""

import multiprocessing
import os
from collections import deque
from collections.abc import Iterator
from itertools import islice
from random import Random

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.training.crops import Crops, Scene, make_crops
from mcglm_ros.training.recipe import Recipe
from mcglm_ros.training.scenes import RealScenes, simulated_scene

CROPS_A_SCENE = 48
WINDOW_BATCHES, MAX_WINDOW = 4, 512  # scenes that are in use at a time
SETTLED_PASTED_SHARE = 0.5  # of real scenes; pasted objects hide the recorded ones, and outnumber them
EVENNESS, SETTLED_EVENNESS = 0.4, 0.15  # of the classes; while trucks are too common, a sparse car is taken for one


class Batches(Dataset[Scene]):
    """A scene costs far more than a crop, so each serves many crops while a window slides over the scenes."""

    def __init__(self, config: ModelConfig, real: RealScenes, recipe: Recipe, rank: int = 0) -> None:
        self.config, self.real, self.recipe, self.rank = config, real, recipe, rank
        self.window = min(WINDOW_BATCHES * recipe.batch_size, MAX_WINDOW)

    def _first(self, step: int) -> int:
        return step * self.recipe.batch_size // CROPS_A_SCENE

    def __getitem__(self, number: int) -> Scene:
        rng, share = Random(f"{self.recipe.seed} {self.rank} {number}"), self.recipe.simulated_share
        settled = number >= self._first(self.recipe.settles_at) + self.window
        if not self.real.frames or int((number + 1) * share) > int(number * share):
            example = simulated_scene(rng, self.real.bank, SETTLED_EVENNESS if settled else EVENNESS)
        else:
            example = self.real.draw(rng, pasting=not settled or rng.random() < SETTLED_PASTED_SHARE)
        return Scene.of(example, self.config.classes, np.random.default_rng(rng.getrandbits(64)))

    def starting_at(self, start: int, device: torch.device) -> Iterator[Crops]:
        """The other cores make scenes for a GPU. A CPU is slow enough to be served by one."""
        recipe, made = self.recipe, self._first(start)
        spare_cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
        multiprocessing.set_forkserver_preload([__name__])  # or from Python 3.14 on, each worker imports PyTorch anew
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=range(made, self._first(recipe.steps - 1) + self.window),
            num_workers=1 if device.type == "cpu" else max(spare_cores, 1),
            collate_fn=Scene._make,
            prefetch_factor=4,
        )
        scenes = (scene._replace(points=scene.points.to(device, copy=True)) for scene in loader)
        window: deque[Scene] = deque(maxlen=self.window)
        for step in range(start, recipe.steps):
            window.extend(islice(scenes, self._first(step) + self.window - made))
            made, noise = self._first(step) + self.window, np.random.default_rng([recipe.seed, self.rank, step])
            drawn = [window[index] for index in noise.integers(self.window, size=recipe.batch_size)]
            yield make_crops(drawn, recipe.side(step), self.config, noise)
