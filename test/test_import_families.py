"""Importing from OpenPCDet, tianweiy/CenterPoint and Autoware."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from checkpoints import CUSTOM, PILLAR, ROTATED, saved, state_of
from support import assert_same_boxes, cells_in_input_order

from mcglm_ros import Detector, InputError
from mcglm_ros.centerpoint.loading import load_model
from mcglm_ros.centerpoint.model_file import weights_hash


def renamed(state, rules):
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, name): tensor.clone() for name, tensor in state.items()}
    return state


def after_padding(match):
    return f"{match[1]}.{int(match[2]) + 1}"


def change_last_convs(state, suffix, change):
    for name in state:
        if re.search(rf"\.{suffix}\.(weight|bias)$", name):
            state[name] = change(state[name])


@pytest.fixture
def rotated(reference, configs, tmp_path):
    """The pillar weights with rotated NMS, as the other two frameworks use it."""
    return Detector(load_model(saved(tmp_path / "same.pth", state_of(reference(PILLAR))), configs / ROTATED), None)


def test_the_same_network_in_openpcdets_layout(reference, rotated, points, tmp_path):
    rules = [
        (r"(blocks\.\d)\.(\d+)(?<!deblocks\.\d\.\d)", after_padding),
        ("pts_voxel_encoder", "vfe"),
        ("pts_(backbone|neck)", "backbone_2d"),
    ]
    rules += [("pts_bbox_head", "dense_head"), ("task_heads", "heads_list"), (r"\.conv\.", ".0."), (r"\.bn\.", ".1.")]
    state = renamed(
        state_of(reference(PILLAR)), [*rules, (r"\.reg\.", ".center."), ("height", "center_z"), ("heatmap", "hm")]
    )
    state["backbone_2d.deblocks.1.0.weight"] = state["backbone_2d.deblocks.1.0.weight"].transpose(0, 1)
    change_last_convs(state, r"rot\.1", lambda t: t.flip(0))
    config = rotated.config
    data = {
        "DATASET": "NuScenesDataset",
        "MAX_SWEEPS": 10,
        "POINT_CLOUD_RANGE": list(config.point_range),
        "POINT_FEATURE_ENCODING": {"used_feature_list": ["x", "y", "z", "intensity", "timestamp"]},
    }
    voxels = {
        "VOXEL_SIZE": [0.2, 0.2, 8],
        "MAX_POINTS_PER_VOXEL": 20,
        "MAX_NUMBER_OF_VOXELS": {"train": 1, "test": 40000},
    }
    nms = {"NMS_TYPE": "nms_gpu", "NMS_THRESH": 0.2, "NMS_PRE_MAXSIZE": 1000, "NMS_POST_MAXSIZE": 83}
    head = {
        "CLASS_NAMES_EACH_HEAD": list(map(list, config.tasks)),
        "TARGET_ASSIGNER_CONFIG": {"FEATURE_MAP_STRIDE": 4},
        "POST_PROCESSING": {
            "SCORE_THRESH": 0.1,
            "POST_CENTER_LIMIT_RANGE": list(config.centre_range),
            "MAX_OBJ_PER_SAMPLE": 500,
            "NMS_CONFIG": nms,
        },
    }
    model = {
        "VFE": {"NAME": "PillarVFE"},
        "BACKBONE_2D": {"LAYER_STRIDES": [2, 2, 2], "UPSAMPLE_STRIDES": [0.5, 1, 2]},
        "DENSE_HEAD": head,
    }
    (tmp_path / "cfgs/models").mkdir(parents=True)
    (tmp_path / "cfgs/data.yaml").write_text(yaml.safe_dump(data))
    own = {
        "CLASS_NAMES": list(config.classes),
        "DATA_CONFIG": {"_BASE_CONFIG_": "cfgs/data.yaml", "DATA_PROCESSOR": [voxels]},
        "MODEL": model,
    }
    (tmp_path / "cfgs/models/pp.yaml").write_text(yaml.safe_dump(own))
    imported = load_model(
        saved(tmp_path / "pp.pth", state | {"global_step": torch.zeros(1)}, "model_state"),
        tmp_path / "cfgs/models/pp.yaml",
    )
    assert (imported.config, weights_hash(imported)) == (config, weights_hash(rotated.model))


def test_the_same_network_in_tianweiys_layout(reference, rotated, tmp_path):
    rules = [
        (r"(blocks\.\d)\.(\d+)(?<!deblocks\.\d\.\d)", after_padding),
        ("pts_voxel_encoder", "reader"),
        ("pts_(backbone|neck)", "neck"),
    ]
    rules += [
        (r"(task_heads\.\d\.\w+)\.1\.", r"\1.3."),
        (r"(\.0)?\.conv\.", ".0."),
        (r"(\.0)?\.bn\.", ".1."),
        ("heatmap", "hm"),
    ]
    state = renamed(state_of(reference(PILLAR)), [*rules, ("pts_bbox_head", "bbox_head"), ("task_heads", "tasks")])
    change_last_convs(state, r"rot\.3", lambda t: -t.flip(0))
    change_last_convs(state, r"dim\.3", lambda t: t[[1, 0, 2]])
    config = f"""
import logging
tasks = {[{"class_names": list(task)} for task in rotated.config.tasks]}
model = dict(
    reader=dict(type="PillarFeatureNet", num_input_features=5),
    neck=dict(ds_layer_strides=[2, 2, 2], us_layer_strides=[0.5, 1, 2], logger=logging.getLogger("RPN")),
    bbox_head=dict(tasks=tasks),
)
test_cfg = dict(score_threshold=0.1, post_center_limit_range=[-61.2, -61.2, -10, 61.2, 61.2, 10],
    out_size_factor=stride(model),
    nms=dict(nms_pre_max_size=1000, nms_post_max_size=83, nms_iou_threshold=0.2))
dataset_type, nsweeps = "NuScenesDataset", 10
voxel_generator = dict(range=[-51.2, -51.2, -5, 51.2, 51.2, 3], voxel_size=[0.2, 0.2, 8],
    max_points_in_voxel=20, max_voxel_num=[30000, 60000])
"""
    imported = load_model(saved(tmp_path / "epoch_20.pth", state, meta={"config": config}))
    assert weights_hash(imported) == weights_hash(rotated.model)
    assert (imported.config.best_class_only, imported.config.max_cells, imported.config.sweeps) == (True, 60000, 10)


def test_an_autoware_bundle_agrees_with_onnx_runtime(reference, configs, points, tmp_path):
    """With log-variances after each branch's outputs, as in the sigma model, and no intensity."""
    heads = "reg=(2, 2), height=(1, 2), dim=(3, 2), rot=(2, 2), vel=(4, 2)"
    (tmp_path / "aw.py").write_text(
        CUSTOM.format(base=str(configs / PILLAR), encoder="in_channels=4", code_size=11, heads=heads)
    )
    bundle = tmp_path / "sigma"
    shutil.copytree(reference(tmp_path / "aw.py", "--onnx"), bundle, ignore=shutil.ignore_patterns("*.pth", "*.npz"))
    params = {
        "class_names": ["CAR", "PEDESTRIAN"],
        "point_feature_size": 4,
        "max_voxel_size": 40000,
        "downsample_factor": 1,
        "has_twist": True,
    }
    params |= {
        "point_cloud_range": [-19.2, -25.6, -4.0, 32.0, 25.6, 4.0],
        "voxel_size": [0.4, 0.4, 8.0],
        "yaw_norm_thresholds": [0.1, 0.0],
    }
    (bundle / "ml_package.param.yaml").write_text(
        yaml.safe_dump({"/**": {"ros__parameters": {"model_params": params}}})
    )
    with pytest.raises(InputError, match="give one of its folders: sigma"):
        load_model(tmp_path)
    model, cloud = load_model(bundle), np.load(points)
    found = Detector(model, None, score_threshold=0.1)(cloud)

    cells = cells_in_input_order(cloud, model.config)
    inputs, canvas = np.zeros((len(cells), 32, 10), np.float32), np.zeros((1, 32, 128, 128), np.float32)
    for slot, (cell, rows) in zip(inputs, cells.items()):
        rows, centre = rows.numpy(), (np.array(cell) + 0.5) * (0.4, 0.4, 8) + (-19.2, -25.6, -4)
        slot[: len(rows)] = np.hstack(
            [rows[:, [0, 1, 2, 4]], rows[:, :3] - rows[:, :3].mean(axis=0), rows[:, :3] - centre]
        )
    x, y, _ = np.array(list(cells)).T
    canvas[0, :, y, x] = onnxruntime.InferenceSession(bundle / "pts_voxel_encoder.onnx").run(
        None, {"input_features": inputs}
    )[0][:, 0]
    maps = onnxruntime.InferenceSession(bundle / "pts_backbone_neck_head.onnx").run(None, {"spatial_features": canvas})
    heat, offset, z, size, rotation, velocity = (values[0].reshape(-1, 128 * 128) for values in maps)
    row, column = np.divmod(np.arange(128 * 128), 128)
    yaw, scores = -np.arctan2(*rotation) - np.pi / 2, 1 / (1 + np.exp(-heat.max(axis=0)))
    boxes = np.vstack(
        [
            0.4 * (column + offset[0]) - 19.2,
            0.4 * (row + offset[1]) - 25.6,
            z,
            np.exp(size[[1, 0, 2]]),
            yaw,
            velocity[:2],
        ]
    ).T
    source = np.abs(found.boxes[:, None, :6] - boxes[:, :6]).sum(axis=2).argmin(axis=1)
    assert len(found) > 10
    assert_same_boxes(found.boxes, boxes[source])
    np.testing.assert_allclose(found.scores, scores[source], atol=1e-4)
    assert found.labels.tolist() == [("car", "pedestrian")[label] for label in heat.argmax(axis=0)[source]]
    assert (np.hypot(*rotation)[source][found.labels == "car"] >= 0.1).all()
