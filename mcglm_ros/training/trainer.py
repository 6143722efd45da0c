"""The training loop, with a checkpoint that it resumes from."""

import json
import math
import time
from dataclasses import asdict
from pathlib import Path

import torch
from torch import nn
from tqdm import tqdm

from mcglm_ros.centerpoint.config import NUSCENES_CLASSES, ModelConfig
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.devices import Group
from mcglm_ros.errors import InputError
from mcglm_ros.storage import read_tensors, write_tensors
from mcglm_ros.training.batches import Batches
from mcglm_ros.training.loss import detection_loss
from mcglm_ros.training.optimizer import Optimizer
from mcglm_ros.training.recipe import Recipe
from mcglm_ros.training.scenes import RealScenes

SMALL_MODEL = ModelConfig(
    tasks=(NUSCENES_CLASSES,),
    point_range=(-51.2, -51.2, -4.0, 51.2, 51.2, 3.0),
    voxel_size=(0.4, 0.4, 7.0),
    max_points=0,
    sampled_points=32,
    max_cells=0,
    pillar_widths=(64, 32),
    slices=12,
    block_widths=(48, 64, 128),
    block_depths=(1, 3, 3),
    neck_widths=(40, 24, 16),
    neck_scales=(1, 2, 4),
    shared_width=48,
    branch_width=32,
    score_threshold=0.2,
    max_candidates=1500,
    best_class_only=True,
    nms_distance_m=(0.4,),
    nms_iou=0.1,
    max_boxes=300,
)
CHECKPOINT_EVERY_S = 60.0


def new_model(seed: int, config: ModelConfig = SMALL_MODEL) -> CenterPoint:
    torch.manual_seed(seed)
    model = CenterPoint(config)
    for layer in model.layers().values():
        layer.add_norm()
    for task in model.task_heads:
        assert task.heat.bias is not None
        nn.init.constant_(task.heat.bias, -4.6)
    return model


def finished(model: CenterPoint) -> CenterPoint:
    """Folds away what only training needs."""
    for layer in model.layers().values():
        layer.fold()
    return model.eval().requires_grad_(False)


def _share_statistics(model: CenterPoint, group: Group) -> None:
    """Each process has kept its own for the BatchNorms."""
    if statistics := [buffer.div_(group.size) for name, buffer in model.named_buffers() if ".running_" in name]:
        group.add_up_all(statistics)


def train(
    model: CenterPoint, real: RealScenes, recipe: Recipe, checkpoint: Path, job: object, group: Group
) -> CenterPoint:
    """`job` is JSON that names the data and the starting point; a checkpoint of another job is refused."""
    if model.config.sparse_widths:
        raise InputError("only pillar models can be trained")
    if min(model.config.grid[:2]) < (side := recipe.side(recipe.steps)) * model.config.head_stride:
        raise InputError(f"the model's map is smaller than the widest training crop, of {side} x {side} cells")
    model.requires_grad_(True)
    optimizer, start = Optimizer(model, relative=recipe.fine_tuning), 0
    identity = json.loads(json.dumps({"recipe": asdict(recipe), "job": job, "processes": group.size}))
    if checkpoint.exists():
        header, state = read_tensors(checkpoint, "training checkpoint")
        if header["identity"] != identity:
            raise InputError(f"{checkpoint} belongs to a run with other data or settings; remove it to start again")
        model.load_state_dict({name: state[name] for name in model.state_dict()})
        optimizer.restore(state)
        start = header["step"]

    batches = Batches(model.config, real, recipe, group.rank).starting_at(start, model.device)
    progress = tqdm(batches, "train", recipe.steps, initial=start, disable=group.rank > 0, mininterval=2)
    # Every process must send the same tensors, even after a batch with no points.
    gradients = [torch.zeros_like(parameter) for parameter in model.parameters()]
    for parameter, gradient in zip(model.parameters(), gradients):
        parameter.grad = gradient
    saved_at, average = time.monotonic(), None
    for step, crops in enumerate(progress, start):
        if step == recipe.settles_at:
            _share_statistics(model, group)
        # A batch's own statistics swing with its few fast objects, and the predicted speeds would swing with them.
        model.train(step < recipe.settles_at).zero_grad(set_to_none=False)
        losses = torch.stack(detection_loss(model, crops, recipe.progress(step)))
        (losses.sum() / group.size).backward()
        group.add_up_all(gradients)
        if not math.isfinite(nn.utils.clip_grad_norm_(model.parameters(), 5.0)):
            raise InputError(f"training diverged at step {step}; lower the learning rate")
        optimizer.step(recipe.rate(step), group)

        average = losses.detach() if average is None else average.lerp(losses.detach(), 0.01)
        progress.set_postfix_str("heatmap {:.3f}, box {:.3f}".format(*average.tolist()), refresh=False)
        if group.rank == 0 and time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
            header = {"identity": identity, "step": step + 1}
            write_tensors(checkpoint, "training checkpoint", header, model.state_dict() | optimizer.state())
            saved_at = time.monotonic()
    return finished(model)
