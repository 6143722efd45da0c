"""mmdetection3d's configs, and checkpoints made from its own, for the import tests."""

import torch

from mcglm_ros.centerpoint.importers.checkpoint import read_checkpoint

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


def saved(path, state, key="state_dict", legacy=False, **rest):
    torch.save({key: state, **rest}, path, _use_new_zipfile_serialization=not legacy)
    return path


def state_of(folder):
    return dict(read_checkpoint(folder / "checkpoint.pth")["state_dict"])
