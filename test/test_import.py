"""Checkpoint import. mmdetection3d's own code is the live reference."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from support import ROOT, assert_same_boxes, cli, cli_error, detect, run_peer
from test_network import cells_in_input_order

from mcglm_ros import Detector, InputError
from mcglm_ros.centerpoint.importers.checkpoint import read_checkpoint
from mcglm_ros.centerpoint.importers.python_config import parse_config
from mcglm_ros.centerpoint.importers.settings import UNKNOWN
from mcglm_ros.centerpoint.loading import load_model
from mcglm_ros.centerpoint.model_file import weights_hash

PILLAR = "centerpoint_pillar02_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py"
ROTATED = "centerpoint_pillar02_second_secfpn_8xb4-cyclic-20e_nus-3d.py"
VOXEL = "centerpoint_voxel0075_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py"
CUSTOM = """
_base_ = [{base!r}]
area, size = [-19.2, -25.6, -4.0, 32.0, 25.6, 4.0], [0.4, 0.4, 8]
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=area, voxel_size=size, max_num_points=32)),
    pts_voxel_encoder=dict(point_cloud_range=area, voxel_size=size, feat_channels=[32, 32], {encoder}),
    pts_middle_encoder=dict(in_channels=32, output_shape=(128, 128)),
    pts_backbone=dict(in_channels=32, out_channels=[16, 24, 32], layer_nums=[1, 2, 1], layer_strides=[1, 2, 2]),
    pts_neck=dict(in_channels=[16, 24, 32], upsample_strides=[1, 2, 4], use_conv_for_no_stride=False),
    pts_bbox_head=dict(
        bbox_coder=dict(pc_range=area[:2], voxel_size=size[:2], out_size_factor=1, code_size={code_size}),
        tasks=[dict(num_class=2, class_names=["forklift", "worker"])],
        common_heads=dict(_delete_=True, {heads}),
    ),
)
"""


@pytest.fixture(scope="module")
def points(cloud, tmp_path_factory):
    """The real ten-sweep cloud where there is one."""
    real, path = (
        ROOT.parent / "shared/data/clouds/nuscenes_ten_sweeps.npy",
        tmp_path_factory.mktemp("cloud") / "cloud.npy",
    )
    np.save(path, np.load(real).astype(np.float32) if real.exists() else cloud)
    return path


@pytest.fixture(scope="module")
def configs(peer):
    return next(Path(peer).parents[1].glob("lib/python3.10/site-packages/mmdet3d/.mim/configs/centerpoint"))


@pytest.fixture(scope="module")
def reference(peer, points, tmp_path_factory):
    made = {}

    def make(config, *options):
        if config not in made:
            made[config] = tmp_path_factory.mktemp("reference")
            run_peer(peer, ROOT / "scripts/peer/run_mmdet3d.py", config, points, made[config], *options)
        return made[config]

    return make


@pytest.fixture(scope="module")
def custom(configs, tmp_path_factory):
    path, heads = tmp_path_factory.mktemp("custom") / "custom.py", "reg=(2, 2), height=(1, 2), dim=(3, 2), rot=(2, 2)"
    path.write_text(CUSTOM.format(base=str(configs / ROTATED), encoder="legacy=True", code_size=7, heads=heads))
    return path


def assert_agrees(model, folder, points):
    found, theirs = Detector(model, None)(np.load(points)), np.load(folder / "boxes.npz")
    assert len(found) > 20
    order = assert_same_boxes(found.boxes, theirs["boxes"])
    np.testing.assert_allclose(found.scores, theirs["scores"][order], atol=1e-4)
    assert found.labels.tolist() == [model.config.classes[label] for label in theirs["labels"][order]]
    return found


@pytest.mark.parametrize("config", [PILLAR, VOXEL])
def test_boxes_agree_with_mmdetection3d(reference, points, config):
    assert_agrees(load_model(reference(config) / "checkpoint.pth"), reference(config), points)


def test_custom_classes_ranges_rotated_nms_and_no_velocity(reference, custom, points):
    model = load_model(reference(custom) / "checkpoint.pth", custom)
    found = assert_agrees(model, reference(custom), points)
    assert model.config.classes == ("forklift", "worker")
    assert (found.covariances[:, 7, 7] > 10).all()


def test_two_commands_from_a_checkpoint_to_covariances(reference, custom, points, tmp_path):
    model = ("--model", reference(custom) / "checkpoint.pth")
    cli("fit", points, *model, "--score-threshold", 0.1, "--layers", "Neck", "--output", tmp_path / "factors")
    (line,) = detect(points, *model, "--factors", tmp_path / "factors", "-k", 2)
    assert min(np.linalg.eigvalsh(np.array(found["epistemic"])[:7, :7]).min() for found in line["detections"]) > 1e-9
    assert "was fitted for other weights" in cli_error("detect", points, "--factors", tmp_path / "factors", "-o", "-")


def saved(path, state, key="state_dict", legacy=False, **rest):
    torch.save({key: state, **rest}, path, _use_new_zipfile_serialization=not legacy)
    return path


def state_of(folder):
    return dict(read_checkpoint(folder / "checkpoint.pth")["state_dict"])


def test_every_sparse_layout_loads_the_same(reference, configs, tmp_path):
    state, expected = state_of(reference(VOXEL)), weights_hash(load_model(reference(VOXEL) / "checkpoint.pth"))
    assert state["pts_middle_encoder.conv_input.0.weight"].shape == (16, 3, 3, 3, 5)
    for order in ((1, 2, 3, 4, 0), (1, 2, 3, 0, 4)):
        file = saved(
            tmp_path / "other.pth", {name: t.permute(order) if t.ndim == 5 else t for name, t in state.items()}
        )
        assert weights_hash(load_model(file, configs / VOXEL)) == expected


OLD_CONFIG = """/home/someone/configs/centerpoint.py
dataset_type = 'NuScenesDataset'
area = [-51.2, -51.2, -5.0, 51.2, 51.2, 3.0]
model = dict(
    pts_voxel_layer=dict(max_num_points=20, voxel_size=[0.2, 0.2, 8], max_voxels=(30000, 40000),
        point_cloud_range=area),
    pts_voxel_encoder=dict(type='PillarFeatureNet', in_channels=5, legacy=False,
        voxel_size=(0.2, 0.2, 8), point_cloud_range=area),
    pts_backbone=dict(layer_strides=[2, 2, 2]),
    pts_neck=dict(upsample_strides=[0.5, 1, 2], use_conv_for_no_stride=True),
    pts_bbox_head=dict(tasks=TASKS, bbox_coder=dict(post_center_range=[-61.2, -61.2, -10, 61.2, 61.2, 10], max_num=500,
        score_threshold=0.1, out_size_factor=4, voxel_size=[0.2, 0.2], pc_range=area[:2])))
test_cfg = dict(pts=dict(nms_type='circle', min_radius=[4, 12, 10, 1, 0.85, 0.175], post_max_size=83))
"""


@pytest.fixture
def old(reference):
    """A checkpoint of the 0.x generation: ten pillar inputs, and its config's old form."""
    state, first = state_of(reference(PILLAR)), "pts_voxel_encoder.pfn_layers.0.linear.weight"
    state[first] = state[first][:, :10]
    tasks = [{"class_names": list(task)} for task in load_model(reference(PILLAR) / "checkpoint.pth").config.tasks]
    return state, OLD_CONFIG.replace("TASKS", repr(tasks))


def test_the_old_convention_swaps_the_sizes_and_turns_the_heading(old, points, tmp_path):
    file = saved(
        tmp_path / "old.pth",
        old[0],
        legacy=True,
        meta={"mmdet3d_version": "0.6.1+abc", "config": old[1], "best": np.float64(1)},
    )
    found, raw = (
        Detector(load_model(file, convention=name), None)(np.load(points)).boxes for name in (None, "mmdet3d-1.x")
    )
    raw[:, [3, 4]], raw[:, 6] = raw[:, [4, 3]], -raw[:, 6] - np.pi / 2
    assert_same_boxes(found, raw, 1e-5)


@pytest.mark.parametrize(
    ("name", "meta"), [("mine.pth", {}), ("centerpoint_20210816_064624-0f3299c0.pth", {"mmdet3d_version": "0.15.0"})]
)
def test_an_unknown_convention_is_never_guessed(old, tmp_path, name, meta):
    with pytest.raises(InputError, match="set `convention`"):
        load_model(saved(tmp_path / name, old[0], meta={"config": old[1], **meta}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("pts_neck.deblocks.1.1.running_var"), "no tensor pts_neck.deblocks.1.1.running_var"),
        (
            lambda s: s.update({"pts_bbox_head.task_heads.0.iou.1.weight": torch.ones(1)}),
            "not CenterPoint's, such as .*iou",
        ),
        (
            lambda s: s.update({"pts_bbox_head.task_heads.0.feature_adapt_cls.conv_offset.bias": torch.ones(1)}),
            "deformable",
        ),
        (lambda s: s["pts_backbone.blocks.0.0.weight"].fill_(np.nan), "NaN"),
        (lambda s: s.clear(), "no CenterPoint head"),
    ],
)
def test_wrong_tensors_are_named(reference, custom, tmp_path, change, message):
    change(state := state_of(reference(custom)))
    with pytest.raises(InputError, match=message):
        load_model(saved(tmp_path / "changed.pth", state), custom)


def test_a_config_is_found_beside_the_checkpoint_or_asked_for(reference, custom, tmp_path):
    file = saved(tmp_path / "epoch_20.pth", {f"module.{name}": t for name, t in state_of(reference(custom)).items()})
    with pytest.raises(InputError, match="holds no config; set `model_config`"):
        load_model(file)
    (tmp_path / "mine.py").write_bytes(b"\xef\xbb\xbf" + custom.read_bytes().replace(b"\n", b"\r\n"))
    assert load_model(file).config == load_model(reference(custom) / "checkpoint.pth").config


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return exec, (f"open({str(self.path)!r}, 'w')",)


@pytest.mark.parametrize("legacy", [False, True])
def test_loading_runs_no_code(tmp_path, legacy):
    mark = tmp_path / "ran"
    checkpoint = read_checkpoint(saved(tmp_path / "c.pth", {"w": torch.ones(2)}, legacy=legacy, extra=Touch(mark)))
    assert checkpoint["state_dict"]["w"].tolist() == [1, 1]
    config = parse_config(
        f"import os\nx = open({str(mark)!r}, 'w')\ny = [0] * 10**9\nz = dict(a=2 * 3)\nw = [1]\nw.append(2)"
    )
    assert config == {"x": UNKNOWN, "y": UNKNOWN, "z": {"a": 6}, "w": UNKNOWN}
    assert not mark.exists()


def test_a_truncated_checkpoint_gets_one_line(tmp_path):
    file = saved(tmp_path / "c.pth", {"w": torch.ones(2000)})
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"^[^\n]*c.pth: not a whole[^\n]*$"):
        load_model(file)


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
