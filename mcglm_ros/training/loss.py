"""CenterPoint's loss on a batch of crops."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.network import CenterPoint, scatter_pillars
from mcglm_ros.centerpoint.voxels import voxelize
from mcglm_ros.centerpoint.winograd import Winograd
from mcglm_ros.devices import has_quick_bfloat16
from mcglm_ros.geometry import Array
from mcglm_ros.training.crops import Crop

GEOMETRY_WEIGHTS = (0.45, 0.45, 0.3, 0.5, 0.5, 0.5)
VELOCITY_WEIGHT = 0.3
CLASS_WEIGHT = 0.5
# The second half of a run is stricter. Small objects are pasted far more often than they occur, which helps to learn
# their shapes and leaves any post with a high score. So then their false alarms weigh more, as does velocity.
STRICT_FROM = 0.5
STRICT_MISS_WEIGHTS = {"pedestrian": 3.0, "bicycle": 3.0, "motorcycle": 2.0}
STRICT_VELOCITY_WEIGHT = 0.5
CACHED_CELLS = 5120  # of a map; so many at a time keep a conv's intermediates in cache


def _canvas(model: CenterPoint, crops: list[Crop]) -> Tensor:
    """The encoder takes all crops at once, so that a BatchNorm in it sees the whole batch."""
    stride, config = model.config.head_stride, replace(model.config, sampled_points=0)  # a crop is thinned already
    side, parts = crops[0].side * stride, [voxelize(torch.from_numpy(c.points).to(model.device), config) for c in crops]
    cells = []
    for index, (crop, part) in enumerate(zip(crops, parts)):
        x, y = (part.coords[:, axis] - crop.corner[axis] * stride for axis in (0, 1))
        inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
        cells.append(torch.where(inside, (index * side + y) * side + x, len(crops) * side**2))
    points, coords, counts = (torch.cat([getattr(p, name) for p in parts]) for name in ("points", "coords", "counts"))
    if len(counts) < 2:
        return torch.zeros(len(crops), config.pillar_widths[-1], side, side, device=model.device)
    voxels = replace(parts[0], points=points, owner=torch.repeat_interleave(counts), coords=coords, counts=counts)
    # The frameworks' encoder reads coordinates in metres, for which bfloat16 has too few digits.
    with torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu") and config.slices > 0):
        return scatter_pillars(model.encoder(voxels), torch.cat(cells), (len(crops), side, side))


def _apply(layer: Layer, x: Tensor) -> Tensor:
    slow_products = x.is_cpu and not torch.is_autocast_enabled("cpu")
    if slow_products and (layer.kernel, layer.stride) == (3, 1) and x.shape[-1] % 4 == 0:
        conv, maps = Winograd(layer.weight, layer.bias, tile=4, precise=False), max(CACHED_CELLS // x.shape[-1] ** 2, 1)
        return layer.activate(torch.cat([conv.convolve(part) for part in x.split(maps)]))
    return layer.forward(x)


def _forward(model: CenterPoint, crops: list[Crop], cells: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """For each task, its logits everywhere and its raw boxes at its own cells."""
    with torch.autocast("cpu", enabled=has_quick_bfloat16(model.device)):
        shared = _apply(model.shared, model.trunk(_canvas(model, crops), lambda _, layer, x: _apply(layer, x)))
        return [
            (task.heat(_apply(task.heat_hidden, shared)).float(), task.regress(shared, own).float())
            for task, own in zip(model.task_heads, cells)
        ]


def _false_alarms(logits: Tensor, heat: Tensor) -> Tensor:
    """The focal loss away from the objects' centres, for each class."""
    miss = (1 - heat).square().square() * logits.sigmoid().square() * nn.functional.logsigmoid(-logits)
    return -miss.sum(dim=(0, 2, 3))


def _recognition(rows: Tensor, classes: Tensor, weights: Tensor, peaks: Tensor) -> Tensor:
    """The focal loss rewards one cell an object. The choice among classes is taught on all its cells besides."""
    own = rows.gather(1, classes[:, None])[:, 0]
    hit = (-own).sigmoid().square() * nn.functional.logsigmoid(own)
    return CLASS_WEIGHT * (rows.logsumexp(dim=1) - own) @ weights - hit @ peaks


def _soft_norm(errors: Tensor, knee: float) -> Tensor:
    """Quadratic below the knee and linear above."""
    return (errors.square().sum(dim=1) + knee**2).sqrt() - knee


def _regression(raw: Tensor, targets: Tensor, progress: float) -> Tensor:
    """Most objects stand still, and many look alike from both ends. A pure L1 loss then settles on zero velocity and an
    arbitrary front before the network has learnt to see either. So both losses start out smooth and convex, and
    sharpen.
    """
    targets = targets[:, : raw.shape[1]]
    errors = (raw - targets.nan_to_num()) * targets.isfinite()
    late = min(max(3 * progress - 0.6, 0.0), 1.0)
    heading = _soft_norm(errors[:, 6:8], 0.5 - 0.4 * late)
    axis = torch.minimum(_soft_norm(errors[:, 6:8], 0.02), _soft_norm(raw[:, 6:8] + targets[:, 6:8], 0.02))
    geometry = errors[:, :6].abs() @ raw.new_tensor(GEOMETRY_WEIGHTS)
    return (
        geometry
        + (0.5 - 0.3 * late) * heading
        + 0.35 * late * axis
        + (VELOCITY_WEIGHT if progress < STRICT_FROM else STRICT_VELOCITY_WEIGHT)
        * _soft_norm(errors[:, 8:], 2 - 1.8 * late)
    )


def detection_loss(model: CenterPoint, crops: list[Crop], progress: float) -> tuple[Tensor, Tensor]:
    """The heatmap and the box loss, each for one object. `progress` goes from 0 to 1 over the run."""

    def joined(arrays: Iterable[Array]) -> Tensor:
        return torch.from_numpy(np.concatenate(list(arrays))).to(model.device)

    heat = joined(crop.heat[None] for crop in crops)
    cells = joined(crop.cells + index * crop.side**2 for index, crop in enumerate(crops))
    names = "classes", "targets", "weights", "peaks"
    classes, targets, weights, peaks = (joined(getattr(crop, name) for crop in crops) for name in names)
    miss_weights = heat.new_ones(len(model.config.classes))
    if progress >= STRICT_FROM:
        miss_weights = heat.new_tensor([STRICT_MISS_WEIGHTS.get(name, 1.0) for name in model.config.classes])
        people = joined([np.array(model.config.classes) == "pedestrian"])[classes]
        peaks = torch.where(people, 1.5 * peaks**3, peaks**2)  # a handful of returns cannot show what it is
    spans = list(pairwise(accumulate(map(len, model.config.tasks), initial=0)))
    owned = [(classes >= first) & (classes < end) for first, end in spans]
    heat_loss = box_loss = heat.new_zeros(())
    for (first, end), own, (logits, raw) in zip(spans, owned, _forward(model, crops, [cells[own] for own in owned])):
        rows = logits.permute(0, 2, 3, 1).flatten(0, 2)[cells[own]]
        heat_loss = heat_loss + _false_alarms(logits, heat[:, first:end]) @ miss_weights[first:end]
        heat_loss = heat_loss + _recognition(rows, classes[own] - first, weights[own], peaks[own])
        box_loss = box_loss + _regression(raw, targets[own], progress) @ weights[own]
    objects = weights.sum().clamp(min=len(crops))
    return heat_loss / objects, box_loss / objects
