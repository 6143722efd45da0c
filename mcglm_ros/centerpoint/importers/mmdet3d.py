"""mmdetection3d 0.x and 1.x."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from mcglm_ros.centerpoint.importers.parts import POINT_FEATURES, Conventions, assemble
from mcglm_ros.centerpoint.importers.settings import Settings, at_test_time, trained_sensor
from mcglm_ros.centerpoint.importers.state_dict import Layout, read_parts
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.choices import CONVENTIONS
from mcglm_ros.errors import InputError

OLD, NEW = CONVENTIONS
_STAGE = "encoder_layers.encoder_layer"
LAYOUT = Layout(
    pillar="pts_voxel_encoder.pfn_layers",
    sparse="pts_middle_encoder",
    stages=[(f"{_STAGE}{n}.0", f"{_STAGE}{n}.1", f"{_STAGE}{n}.2" if n < 4 else "conv_out") for n in (1, 2, 3, 4)],
    blocks="pts_backbone.blocks",
    first_conv=0,
    neck="pts_neck.deblocks",
    shared=("pts_bbox_head.shared_conv.conv", "pts_bbox_head.shared_conv.bn"),
    tasks="pts_bbox_head.task_heads",
    branch_names=("heatmap", "reg", "height", "dim", "rot", "vel"),
    branch_layers=("0.conv", "0.bn", "1"),
)
# The official files by the start of their SHA-256. Those of 2021 were trained while the convention was changing,
# so the version saved in them settles nothing.
OFFICIAL_CONVENTIONS = {
    **dict.fromkeys(("a134a233", "5db91e00", "358fbe3b"), OLD),
    **dict.fromkeys(("0f3299c0", "9ba7f3a5", "76ae0cf0"), None),
    **dict.fromkeys(("191a3822", "9061688e", "04cb3a3b"), NEW),
}


def find_convention(meta: dict[str, Any], config: Settings, marks: list[str]) -> str:
    """`marks` are the start of the file's hash and the end of its name."""
    version = str(meta.get("mmdet3d_version", ""))
    if official := [mark for mark in marks if mark in OFFICIAL_CONVENTIONS]:
        convention = OFFICIAL_CONVENTIONS[official[0]]
    elif version[:1].isdigit():
        convention = OLD if version.startswith("0.") else NEW
    else:
        convention = NEW if "mmengine_version" in meta or config("model.data_preprocessor", None) else None
    if convention is None:
        raise InputError(
            f"the file does not show its box convention; set `convention` to {OLD} (trained before v1.0.0rc0) or {NEW}"
        )
    return convention


def _inputs(config: Settings, count: int) -> tuple[tuple[str, ...], int]:
    """The point features and the number of sweeps."""
    for step in config("test_pipeline", ()):
        if isinstance(step, dict) and step.get("type") == "LoadPointsFromMultiSweeps":
            columns = Settings(step)("use_dim", (0, 1, 2, 4))
            columns = range(columns) if isinstance(columns, int) else columns
            return tuple(POINT_FEATURES[column] for column in columns), Settings(step)("sweeps_num", 10) + 1
    return POINT_FEATURES[:count], 10 if count == 5 and not config("test_pipeline", ()) else 1


def import_mmdet3d(state: dict[str, Tensor], config: Settings, convention: str) -> CenterPoint:
    model = config.section("model")
    grid = model.section("data_preprocessor.voxel_layer", "pts_voxel_layer")
    encoder, neck, head = (model.section(name) for name in ("pts_voxel_encoder", "pts_neck", "pts_bbox_head"))
    coder, test = head.section("bbox_coder"), config.section("model.test_cfg.pts", "test_cfg.pts")
    voxel = encoder.require("type", "PillarFeatureNet", "HardSimpleVFE") == "HardSimpleVFE"
    head.require("norm_bbox", True, default=True)
    encoder.require("mode", "max", default="max")
    encoder.require("with_distance", False, default=False)

    scales = neck("upsample_strides")
    sections = {
        "encoder": "pts_middle_encoder" if voxel else "pts_voxel_encoder",
        "backbone": "pts_backbone",
        "neck": "pts_neck",
        "head": "pts_bbox_head",
    }
    eps = {
        part: model(f"{name}.norm_cfg.eps", 1e-5) for part, name in sections.items() if model(f"{name}.norm_cfg", None)
    }
    transposed = [scale > 1 or (scale == 1 and not neck("use_conv_for_no_stride", False)) for scale in scales]
    parts = read_parts(state, replace(LAYOUT, eps=eps), voxel, transposed)

    features, sweeps = _inputs(config, encoder("num_features" if voxel else "in_channels", 4))
    sensor, intensity_scale = trained_sensor(
        config("dataset_type", ""), features, Settings(config("mcglm", {}), "mcglm.")
    )
    circle = test.require("nms_type", "circle", "rotate") == "circle"
    tasks = tuple(Settings(task, "a task's ")("class_names") for task in head("tasks"))
    point_range, voxel_size = grid("point_cloud_range"), grid("voxel_size")
    network = assemble(
        parts,
        Conventions(
            features, intensity_scale, centred_xyz=not voxel and encoder("legacy", True), old_boxes=convention == OLD
        ),
        tasks=tasks,
        sweeps=sweeps,
        **sensor,
        point_range=point_range,
        voxel_size=voxel_size,
        max_points=at_test_time(grid("max_num_points")),
        max_cells=at_test_time(grid("max_voxels")),
        block_strides=model("pts_backbone.layer_strides"),
        neck_scales=scales,
        score_threshold=max(coder("score_threshold", 0), 0 if circle else test("score_threshold")),
        centre_range=coder("post_center_range"),
        max_candidates=coder("max_num", 100),
        nms_distance_m=tuple(map(math.sqrt, test("min_radius")[: len(tasks)])) if circle else (),
        nms_iou=1.0 if circle else test("nms_thr"),
        max_boxes=test("post_max_size"),
    )

    # The config states the grid up to three times; we keep it once, so the copies must agree.
    copies = {"bbox_coder": (coder("pc_range")[:2], coder("voxel_size")[:2], coder("out_size_factor"))}
    if not voxel:
        axes = parts.pillar[0][0].shape[1] - len(features) - 3
        own = encoder("point_cloud_range", (0, -40, -3))[:axes], encoder("voxel_size", (0.2, 0.2, 4))[:axes]
        copies["pts_voxel_encoder"] = (*own, network.config.head_stride)
    for name, (low, size, stride) in copies.items():
        if not np.allclose(
            [*low, *size, stride], [*point_range[: len(low)], *voxel_size[: len(low)], network.config.head_stride]
        ):
            raise InputError(f"the range, voxel size or stride of {name} disagrees with the voxel layer's")
    return network
