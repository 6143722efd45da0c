"""Importing mmdetection3d's checkpoints. Its own code is the live reference."""

import numpy as np
import pytest
from checkpoints import PILLAR, VOXEL, saved, state_of
from support import assert_same_boxes, cli, cli_error, detect

from mcglm_ros import Detector, InputError
from mcglm_ros.centerpoint.loading import load_model
from mcglm_ros.centerpoint.model_file import weights_hash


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
