"""The settings of a training run."""

from dataclasses import dataclass

WARM_UP_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch_size: int
    learning_rate: float
    simulated_share: float
    seed: int
    fine_tuning: bool = False
    crop_cells: int = 32

    def side(self, step: int) -> int:
        """Small crops hold more objects for the work. The last ones are wide, to teach a map with distant edges."""
        return self.crop_cells if step < 0.94 * self.steps else self.crop_cells * 3 // 2

    def progress(self, step: int) -> float:
        """Through the stages of the loss. A trained model has passed the early ones."""
        return 1.0 if self.fine_tuning else step / self.steps

    @property
    def settles_at(self) -> int:
        """From this step on, the model trains as it will run: with fixed BatchNorms, and mostly on unaltered scenes."""
        return max(round(0.75 * self.steps), 2 * WARM_UP_STEPS)

    def rate(self, step: int) -> float:
        """A short warm-up, a plateau, and a fall over the last 75% that is steepest at its start."""
        fallen = max(step / self.steps - 0.25, 0) / 0.75
        return self.learning_rate * min((step + 1) / WARM_UP_STEPS, 1 - fallen**0.5)
