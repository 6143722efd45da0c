"""CenterPoint's loss on a batch of crops."""

from dataclasses import replace
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from mcglm_ros.centerpoint.layers import Layer
from mcglm_ros.centerpoint.network import CenterPoint, scatter_pillars
from mcglm_ros.centerpoint.shapes import constant
from mcglm_ros.centerpoint.voxels import voxelize
from mcglm_ros.centerpoint.winograd import Winograd
from mcglm_ros.devices import has_quick_bfloat16
from mcglm_ros.training.crops import Crops

GEOMETRY_WEIGHTS = (0.45, 0.45, 0.3, 0.5, 0.5, 0.5)
VELOCITY_WEIGHT = 0.3
CLASS_WEIGHT = 0.5
# The second half of a run is stricter. Small objects are pasted far more often than they occur, which helps to learn
# their shapes and leaves any post with a high score. So then their false alarms weigh more, as does velocity.
STRICT_FROM = 0.5
STRICT_MISS_WEIGHTS = {"pedestrian": 3.0, "bicycle": 3.0, "motorcycle": 2.0}
STRICT_VELOCITY_WEIGHT = 0.5
CACHED_CELLS = 5120  # of a map; so many at a time keep a conv's intermediates in cache


def _canvas(model: CenterPoint, crops: Crops) -> Tensor:
    """The encoder takes all crops at once, so that a BatchNorm in it sees the whole batch."""
    config, count = model.config, len(crops.corners)
    side, voxels = crops.side * config.head_stride, voxelize(crops.points, config, batch=(crops.owners, count))
    if len(voxels.counts) < 2:
        return torch.zeros(count, config.pillar_widths[-1], side, side, device=model.device)
    crop = voxels.coords[:, 2]
    places = voxels.coords[:, :2] - crops.corners[crop] * config.head_stride
    inside = ((places >= 0) & (places < side)).all(dim=1)
    cells = torch.where(inside, (crop * side + places[:, 1]) * side + places[:, 0], count * side**2)
    voxels = replace(voxels, coords=nn.functional.pad(voxels.coords[:, :2], (0, 1)))
    # The frameworks' encoder reads coordinates in metres, for which bfloat16 has too few digits.
    with torch.autocast(model.device.type, enabled=torch.is_autocast_enabled(model.device.type) and config.slices > 0):
        return scatter_pillars(model.encoder(voxels), cells, (count, side, side))


def _apply(layer: Layer, x: Tensor) -> Tensor:
    slow_products = x.is_cpu and not torch.is_autocast_enabled("cpu")
    if slow_products and (layer.kernel, layer.stride) == (3, 1) and x.shape[-1] % 4 == 0:
        conv, maps = Winograd(layer.weight, layer.bias, tile=4, precise=False), max(CACHED_CELLS // x.shape[-1] ** 2, 1)
        return layer.activate(torch.cat([conv.convolve(part) for part in x.split(maps)]))
    return layer.forward(x)


def _forward(model: CenterPoint, crops: Crops, cells: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """For each task, its logits everywhere and its raw boxes at its own cells."""
    with torch.autocast(model.device.type, torch.bfloat16, enabled=has_quick_bfloat16(model.device)):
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
    geometry = errors[:, :6].abs() @ constant(GEOMETRY_WEIGHTS, raw)
    return (
        geometry
        + (0.5 - 0.3 * late) * heading
        + 0.35 * late * axis
        + (VELOCITY_WEIGHT if progress < STRICT_FROM else STRICT_VELOCITY_WEIGHT)
        * _soft_norm(errors[:, 8:], 2 - 1.8 * late)
    )


def detection_loss(model: CenterPoint, crops: Crops, progress: float) -> tuple[Tensor, Tensor]:
    """The heatmap and the box loss, each for one object. `progress` goes from 0 to 1 over the run."""
    heat, cells, classes, targets, weights, peaks = vars(crops.targets).values()
    names, strict = model.config.classes, progress >= STRICT_FROM
    miss_weights = constant(tuple(STRICT_MISS_WEIGHTS.get(name, 1.0) if strict else 1.0 for name in names), heat)
    if strict:
        people = constant(tuple(name == "pedestrian" for name in names), heat)[classes] > 0
        peaks = torch.where(people, 1.5 * peaks**3, peaks**2)  # a handful of returns cannot show what it is
    spans = list(pairwise(accumulate(map(len, model.config.tasks), initial=0)))
    owned = [((classes >= first) & (classes < end)).nonzero()[:, 0] for first, end in spans]
    heat_loss = box_loss = heat.new_zeros(())
    for (first, end), own, (logits, raw) in zip(spans, owned, _forward(model, crops, [cells[own] for own in owned])):
        rows = logits.permute(0, 2, 3, 1).flatten(0, 2)[cells[own]]
        heat_loss = heat_loss + _false_alarms(logits, heat[:, first:end]) @ miss_weights[first:end]
        heat_loss = heat_loss + _recognition(rows, classes[own] - first, weights[own], peaks[own])
        box_loss = box_loss + _regression(raw, targets[own], progress) @ weights[own]
    objects = weights.sum().clamp(min=len(heat))
    return heat_loss / objects, box_loss / objects
