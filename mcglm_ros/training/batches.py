"""The batch of each training step. It depends on the seed and the step alone, so a resumed run repeats exactly."""

from functools import lru_cache
from random import Random

from torch.utils.data import Dataset

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.training.crops import Crop, make_crop
from mcglm_ros.training.example import Example
from mcglm_ros.training.recipe import Recipe
from mcglm_ros.training.scenes import RealScenes, simulated_scene

WINDOW = 24  # scenes of each kind that are in use at a time
CROPS_A_SCENE = {"simulated": 30, "real": 24}
# Small crops hold more objects for the work. The last steps take wide ones, to learn a map with distant edges.
SMALL_SIDE, WIDE_SIDE, WIDE_SHARE = 32, 48, 0.06
SETTLED_PASTED_SHARE = 0.5  # of real scenes; pasted objects hide the recorded ones, and outnumber them


class Batches(Dataset[list[Crop]]):
    """A scene costs more than a crop, so each serves several crops while a window slides over the scenes."""

    def __init__(self, config: ModelConfig, real: RealScenes, recipe: Recipe, rank: int = 0) -> None:
        self.config, self.real, self.seed = config, real, f"{recipe.seed} {rank}"
        self.wide_from, self.settles_at = (1 - WIDE_SHARE) * recipe.steps, recipe.settles_at
        simulated = round(recipe.batch_size * recipe.simulated_share) if real.frames else recipe.batch_size
        self.counts = {"simulated": simulated, "real": recipe.batch_size - simulated}

    @lru_cache(4 * WINDOW)  # noqa: B019
    def _scene(self, kind: str, number: int, settled: bool) -> Example:
        rng = Random(f"{self.seed} {kind} {number}")
        if kind == "simulated":
            return simulated_scene(rng, self.real.bank)
        return self.real.draw(rng, pasting=not settled or rng.random() < SETTLED_PASTED_SHARE)

    def __getitem__(self, step: int) -> list[Crop]:
        rng, side = Random(f"{self.seed} step {step}"), SMALL_SIDE if step < self.wide_from else WIDE_SIDE
        return [
            make_crop(
                self._scene(kind, step * count // CROPS_A_SCENE[kind] + rng.randrange(WINDOW), step >= self.settles_at),
                side,
                self.config,
                rng,
            )
            for kind, count in self.counts.items()
            for _ in range(count)
        ]
