"""The batch of each training step. It depends on the seed and the step alone, so a resumed run repeats exactly."""

from functools import lru_cache
from random import Random

from torch.utils.data import Dataset

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.training.crops import Crop, make_crop
from mcglm_ros.training.example import Example
from mcglm_ros.training.scenes import RealScenes, simulated_scene

WINDOW = 24  # scenes of each kind that are in use at a time
CROPS_A_SCENE = {"simulated": 8, "real": 3}


class Batches(Dataset[list[Crop]]):
    """A scene costs more than a crop, so each serves several crops while a window slides over the scenes."""

    def __init__(self, config: ModelConfig, real: RealScenes, size: int, simulated_share: float, seed: str) -> None:
        self.config, self.real, self.seed = config, real, seed
        simulated = round(size * simulated_share) if real.frames else size
        self.counts = {"simulated": simulated, "real": size - simulated}

    @lru_cache(4 * WINDOW)  # noqa: B019
    def _scene(self, kind: str, number: int) -> Example:
        rng = Random(f"{self.seed} {kind} {number}")
        return self.real.draw(rng) if kind == "real" else simulated_scene(rng, self.real.bank)

    def __getitem__(self, step: int) -> list[Crop]:
        rng = Random(f"{self.seed} step {step}")
        return [
            make_crop(self._scene(kind, step * count // CROPS_A_SCENE[kind] + rng.randrange(WINDOW)), self.config, rng)
            for kind, count in self.counts.items()
            for _ in range(count)
        ]
