"""OpenPCDet."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from mcglm_ros.centerpoint.importers.parts import Conventions, assemble
from mcglm_ros.centerpoint.importers.settings import Settings, at_test_time, merged, read_yaml, trained_sensor
from mcglm_ros.centerpoint.importers.state_dict import Layout, read_parts
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.errors import InputError

LAYOUT = Layout(
    pillar="vfe.pfn_layers",
    sparse="backbone_3d",
    stages=[
        ("conv1.0", "conv1.1", "conv2.0"),
        ("conv2.1", "conv2.2", "conv3.0"),
        ("conv3.1", "conv3.2", "conv4.0"),
        ("conv4.1", "conv4.2", "conv_out"),
    ],
    blocks="backbone_2d.blocks",
    first_conv=1,
    neck="backbone_2d.deblocks",
    shared=("dense_head.shared_conv.0", "dense_head.shared_conv.1"),
    tasks="dense_head.heads_list",
    branch_names=("hm", "center", "center_z", "dim", "rot", "vel"),
    branch_layers=("0.0", "0.1", "1"),
)


def read_config(path: Path) -> dict[str, Any]:
    """The data set's base file is named relative to OpenPCDet's tools folder, which is somewhere above the config."""
    config = read_yaml(path)
    if name := Settings(config)("DATA_CONFIG._BASE_CONFIG_", None):
        candidates = [folder / tools / name for folder in path.resolve().parents for tools in ("", "tools")]
        base = next((file for file in (*candidates, path.with_name(Path(name).name)) if file.is_file()), None)
        if base is None:
            raise InputError(f"the config's base {name} is missing; put it beside {path.name}")
        config["DATA_CONFIG"] = merged(read_yaml(base), config["DATA_CONFIG"])
    return config


def import_openpcdet(state: dict[str, Tensor], config: Settings) -> CenterPoint:
    data, encoder, backbone, head = map(
        config.section, ("DATA_CONFIG", "MODEL.VFE", "MODEL.BACKBONE_2D", "MODEL.DENSE_HEAD")
    )
    kind, post = encoder.require("NAME", "DynPillarVFE", "PillarVFE", "MeanVFE"), head.section("POST_PROCESSING")
    encoder.require("WITH_DISTANCE", False, default=False)
    post.require("NMS_CONFIG.NMS_TYPE", "nms_gpu")
    steps = [step for step in data("DATA_PROCESSOR") if "VOXEL_SIZE" in step]
    grid = Settings(steps[-1] if steps else {}, "DATA_CONFIG.DATA_PROCESSOR.")
    dynamic, scales = kind == "DynPillarVFE", backbone("UPSAMPLE_STRIDES")

    features = tuple(
        "lag" if name == "timestamp" else name for name in data("POINT_FEATURE_ENCODING.used_feature_list")
    )
    sensor, intensity_scale = trained_sensor(data("DATASET"), features, Settings(config("MCGLM", {}), "MCGLM."))
    transposed = [scale > 1 or (scale == 1 and not backbone("USE_CONV_FOR_NO_STRIDE", False)) for scale in scales]
    network = assemble(
        read_parts(state, replace(LAYOUT, eps={"head": float(head("BN_EPS", 1e-5))}), kind == "MeanVFE", transposed),
        Conventions(features if encoder("USE_ABSLOTE_XYZ", True) else features[3:], intensity_scale, cos_first=True),
        tasks=tuple(
            tuple(name for name in task if name in config("CLASS_NAMES")) for task in head("CLASS_NAMES_EACH_HEAD")
        ),
        sweeps=data("MAX_SWEEPS", 1),
        **sensor,
        point_range=data("POINT_CLOUD_RANGE"),
        voxel_size=grid("VOXEL_SIZE"),
        clip_z=not dynamic,
        max_points=0 if dynamic else grid("MAX_POINTS_PER_VOXEL"),
        max_cells=0 if dynamic else at_test_time(grid("MAX_NUMBER_OF_VOXELS")),
        block_strides=backbone("LAYER_STRIDES"),
        neck_scales=scales,
        score_threshold=post("SCORE_THRESH"),
        centre_range=post("POST_CENTER_LIMIT_RANGE"),
        max_candidates=min(post("MAX_OBJ_PER_SAMPLE"), post("NMS_CONFIG.NMS_PRE_MAXSIZE")),
        nms_distance_m=(),
        nms_iou=post("NMS_CONFIG.NMS_THRESH"),
        max_boxes=post("NMS_CONFIG.NMS_POST_MAXSIZE"),
    )
    head.require("TARGET_ASSIGNER_CONFIG.FEATURE_MAP_STRIDE", network.config.head_stride)
    return network
