"""`mcglm fit`: KFAC factors from frames, resumable and sharded over the processes of a torchrun job."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mcglm_ros.centerpoint.engine import Engine, Pass
from mcglm_ros.centerpoint.model_file import weights_hash
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.data.frame import Frame, Source
from mcglm_ros.devices import ALONE, Group
from mcglm_ros.errors import InputError
from mcglm_ros.factor_file import Factors
from mcglm_ros.geometry import Array, transform_points
from mcglm_ros.laplace.factors import best_prior_precision
from mcglm_ros.laplace.fisher import Fisher
from mcglm_ros.mounting import to_model_frame
from mcglm_ros.storage import read_tensors, write_tensors

CHECKPOINT_EVERY_S = 30.0


@dataclass(frozen=True)
class FitSettings:
    depth: str = "head"
    score_threshold: float = 0.3
    fraction: float = 1.0
    use_labels: bool = True


@dataclass(frozen=True)
class Resume:
    """Where partial sums are kept, and JSON that names the inputs; those of another job are not used."""

    path: Path
    job: object


def _object_cells(model: CenterPoint, seen: Pass, frame: Frame, to_model: Array, use_labels: bool) -> list[Tensor]:
    """For each task, the cells of the labelled objects or, without any, of the detector's own boxes."""
    config, (height, width) = model.config, seen.shared.shape[-2:]
    if use_labels and frame.labels is not None:
        labels = frame.labels().moved(to_model)
        x, y = np.floor((labels.boxes[:, :2] - config.point_range[:2]) / config.head_cell_m).astype(np.int64).T
        usable = (labels.point_counts > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        cells = [
            (y * width + x)[usable & np.isin(labels.names, [name.lower() for name in task])] for task in config.tasks
        ]
        if any(map(len, cells)):
            return [torch.as_tensor(some, device=model.device) for some in cells]
    return [found.cells for found in seen.tasks]


def _share(source: Source, fraction: float, group: Group) -> Iterator[tuple[int, Callable[[], Frame]]]:
    """This process's frames, numbered among all the evenly spread ones that `fraction` takes."""
    for index, load in enumerate(source):
        number = math.ceil(index * fraction)
        if math.ceil((index + 1) * fraction) > number and number % group.size == group.rank:
            yield number, load


def fit_factors(
    model: CenterPoint,
    source: Source,
    settings: FitSettings,
    prior_precision: float | None = None,
    training_frames: int | None = None,
    resume: Resume | None = None,
    group: Group = ALONE,
) -> Factors:
    """The Fisher is scaled to `training_frames`, by default the number of frames in `source`."""
    fisher, digest, done = Fisher(model, settings.depth), weights_hash(model), 0
    identity = json.loads(json.dumps([digest, asdict(settings), asdict(group), len(source), resume and resume.job]))
    if resume and resume.path.exists():
        header, sums = read_tensors(resume.path, "partial fit")
        if header["identity"] != identity:
            raise InputError(
                f"{resume.path} is an interrupted fit with other inputs or settings; remove it to start again"
            )
        fisher.sums, done = {key: sums[key].to(model.device) for key in fisher.sums}, header["done"]

    def save() -> None:
        if resume and done:
            write_tensors(resume.path, "partial fit", {"identity": identity, "done": done}, fisher.sums)

    frames, saved_at, whole = math.ceil(len(source) * settings.fraction), time.monotonic(), True
    engine, share = Engine(model), _share(source, settings.fraction, group)
    try:
        for number, load in tqdm(
            share, "fit", len(range(group.rank, frames, group.size)), unit="frame", disable=group.rank > 0
        ):
            if number < done:
                continue
            frame = load()
            to_model = to_model_frame(frame.mount, model.config)
            if seen := engine(torch.from_numpy(transform_points(to_model, frame.points)), settings.score_threshold):
                cells, whole = _object_cells(model, seen, frame, to_model, settings.use_labels), False
                fisher.add(seen, cells, seed=number)
            done, whole = number + 1, True
            if time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
                save()
                saved_at = time.monotonic()
    except KeyboardInterrupt:
        if whole:  # otherwise the sums hold part of a frame, and the last checkpoint stands
            save()
        raise

    for total in fisher.sums.values():
        group.add_up(total)
    if not (boxes := int(fisher.sums["boxes"])):
        raise InputError(
            f"no box scored above {settings.score_threshold} in {frames} frames; "
            f"lower --score-threshold, or check the mounting"
        )
    layers = fisher.factors((training_frames or len(source)) / frames)
    return Factors(
        layers, prior_precision or best_prior_precision(layers, model), digest, settings.depth, frames, boxes
    )
