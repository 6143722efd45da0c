"""tianweiy/CenterPoint, the authors' own code."""

import math

from torch import Tensor

from mcglm_ros.centerpoint.importers.parts import POINT_FEATURES, Conventions, assemble
from mcglm_ros.centerpoint.importers.settings import Settings, at_test_time, trained_sensor
from mcglm_ros.centerpoint.importers.state_dict import Layout, read_parts
from mcglm_ros.centerpoint.network import CenterPoint

LAYOUT = Layout(
    pillar="reader.pfn_layers",
    sparse="backbone",
    stages=[
        ("conv1.0", "conv1.1", "conv2"),
        ("conv2.3", "conv2.4", "conv3"),
        ("conv3.3", "conv3.4", "conv4"),
        ("conv4.3", "conv4.4", "extra_conv"),
    ],
    blocks="neck.blocks",
    first_conv=1,
    neck="neck.deblocks",
    shared=("bbox_head.shared_conv.0", "bbox_head.shared_conv.1"),
    tasks="bbox_head.tasks",
    branch_names=("hm", "reg", "height", "dim", "rot", "vel"),
    branch_layers=("0", "1", "3"),
)


def import_tianweiy(state: dict[str, Tensor], config: Settings) -> CenterPoint:
    reader, neck, grid, test = map(config.section, ("model.reader", "model.neck", "voxel_generator", "test_cfg"))
    voxel = reader.require("type", "PillarFeatureNet", "VoxelFeatureExtractorV3") != "PillarFeatureNet"
    reader.require("with_distance", False, default=False)
    features, scales, circle = (
        POINT_FEATURES[: reader("num_input_features")],
        neck("us_layer_strides"),
        test("circular_nms", False),
    )
    sensor, intensity_scale = trained_sensor(
        config("dataset_type", ""), features, Settings(config("mcglm", {}), "mcglm.")
    )
    tasks = tuple(Settings(task, "a task's ")("class_names") for task in config("model.bbox_head.tasks"))
    return assemble(
        read_parts(state, LAYOUT, voxel, [scale > 1 for scale in scales]),
        Conventions(features, intensity_scale, old_boxes=True),
        tasks=tasks,
        sweeps=config("nsweeps", 1),
        **sensor,
        point_range=grid("range"),
        voxel_size=grid("voxel_size"),
        max_points=grid("max_points_in_voxel"),
        max_cells=at_test_time(grid("max_voxel_num")),
        block_strides=neck("ds_layer_strides"),
        neck_scales=scales,
        score_threshold=test("score_threshold"),
        centre_range=test("post_center_limit_range"),
        max_candidates=test("nms.nms_pre_max_size"),
        best_class_only=True,
        nms_distance_m=tuple(map(math.sqrt, test("min_radius")[: len(tasks)])) if circle else (),
        nms_iou=1.0 if circle else test("nms.nms_iou_threshold"),
        max_boxes=test("nms.nms_post_max_size"),
    )
