"""The encoders and NMS, against plain dense versions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull, HalfspaceIntersection
from support import TINY, cells_in_input_order
from torch.nn.functional import conv3d

from mcglm_ros import Detector
from mcglm_ros.centerpoint import slices
from mcglm_ros.centerpoint.engine import Engine
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.centerpoint.nms import suppress
from mcglm_ros.centerpoint.voxels import voxelize
from mcglm_ros.evaluation.benchmark import seeded_model
from mcglm_ros.geometry import footprint_overlap, unit_vectors


@pytest.mark.parametrize("widths", [(6,), (4, 6)])
@pytest.mark.parametrize(
    "limits", [{}, {"max_points": 3, "max_cells": 50}, {"max_points": 0, "max_cells": 0, "clip_z": False}]
)
@torch.no_grad()
def test_the_pillar_encoder_equals_the_padded_one(cloud, widths, limits):
    torch.manual_seed(0)
    config = replace(TINY, pillar_widths=widths, **limits)
    model, expected = CenterPoint(config), torch.zeros(6, 32, 32)
    for cell, rows in cells_in_input_order(cloud, config).items():
        centre = (torch.tensor(cell) + 0.5) * torch.tensor(config.voxel_size) + torch.tensor(config.point_range[:3])
        x = torch.cat([rows, rows[:, :3] - rows[:, :3].mean(dim=0), rows[:, :3] - centre], dim=1)
        x = torch.cat([x, torch.zeros(max(config.max_points - len(x), 0), 11)])
        for layer in model.encoder.layers:
            x = layer(x).relu()
            pooled = x.max(dim=0).values
            x = torch.cat([x, pooled.expand_as(x)], dim=1)
        expected[:, cell[1], cell[0]] = pooled
    torch.testing.assert_close(
        model.canvas(voxelize(torch.from_numpy(cloud), config))[0], expected, atol=1e-4, rtol=1e-4
    )


@torch.no_grad()
def test_the_slice_encoder_equals_a_loop_over_pillars_and_slices(cloud):
    torch.manual_seed(0)
    config = replace(TINY, pillar_widths=(8, 6), slices=3, slice_range=(-2.0, 1.0), max_points=0)
    model, expected, probes = CenterPoint(config), torch.zeros(6, 32, 32), np.array(slices.PROBES)
    for (x, y, _), rows in cells_in_input_order(cloud, config).items():
        rows, corner, table = rows.double().numpy(), np.array([x, y]) * 0.8 - 12.8, np.zeros((4, len(probes)))
        for index, (low, high) in enumerate([(-np.inf, -1), (-1, 0), (0, np.inf)]):
            if len(own := rows[(low <= rows[:, 2]) & (rows[:, 2] < high)]):
                local = np.column_stack(
                    [(own[:, :2] - corner) / 0.8, own[:, 2] + 2 - index, own[:, 3:], [1] * len(own)]
                )
                table[index] = (local @ probes.T).max(axis=0).clip(-3, 3)
        distance = np.hypot(*(corner + 0.4))
        table[3, :4] = *(corner + 0.4) / distance, distance / 25, np.log(min(len(rows), 16))
        features = torch.tensor(table).float().view(1, -1, 1, 1)
        expected[:, y, x] = torch.nn.Sequential(*model.encoder.layers)(features).flatten()
    torch.testing.assert_close(
        model.canvas(voxelize(torch.from_numpy(cloud), config))[0], expected, atol=1e-4, rtol=1e-4
    )


def test_a_sample_of_a_pillars_points_reaches_back_to_the_oldest_sweep():
    points = torch.zeros(42, 5)
    points[:2, 0], points[:, 4] = -3, torch.arange(42)
    voxels = voxelize(points, replace(TINY, max_points=0, sampled_points=4))
    assert voxels.points[:, 4].tolist() == [0, 1, 2, 12, 22, 32]


@torch.no_grad()
def test_the_sparse_encoder_equals_dense_conv3d(cloud):
    torch.manual_seed(0)
    config = replace(
        TINY,
        point_range=(-9.6, -12.8, -5, 9.6, 12.8, 3),
        voxel_size=(0.4, 0.4, 0.2),
        pillar_widths=(),
        sparse_widths=(6, 4, 5, 3, 4),
        max_points=10,
    )
    model, x, active = CenterPoint(config), torch.zeros(1, 5, 41, 64, 48), torch.zeros(1, 1, 41, 64, 48)
    for conv in model.encoder.convs:
        conv.bias.normal_()
    for (i, j, k), rows in cells_in_input_order(cloud, config).items():
        x[0, :, k, j, i], active[0, 0, k, j, i] = rows.mean(dim=0), 1
    convs = iter(model.encoder.convs)

    def apply(x, kernel=(3, 3, 3), stride=1, padding=1):
        conv = next(convs)
        return conv3d(x, conv.weight.permute(2, 1, 0).unflatten(2, kernel), conv.bias, stride, padding) * active

    x = apply(x).relu()
    for kernel, stride, padding in [((3, 3, 3), 2, 1)] * 2 + [((3, 3, 3), 2, (0, 1, 1)), ((3, 1, 1), (2, 1, 1), 0)]:
        for _ in range(2):
            x = (x + apply(apply(x).relu())).relu()
        active = (conv3d(active, torch.ones(1, 1, *kernel), None, stride, padding) > 0).float()
        x = apply(x, kernel, stride, padding).relu()
    assert x.abs().max() > 1
    torch.testing.assert_close(
        model.canvas(voxelize(torch.from_numpy(cloud), config)), x.flatten(1, 2), atol=1e-5 * float(x.max()), rtol=1e-4
    )


@torch.no_grad()
def test_the_engines_short_cuts_equal_the_plain_network(cloud):
    """A grid large enough for the sparse first conv, and layers wide enough for Winograd, on a map that it must pad."""
    config = replace(
        TINY,
        point_range=(-37.6, -36, -5, 37.6, 36, 3),
        voxel_size=(0.2, 0.2, 8),
        block_widths=(8, 64, 64),
        block_depths=(0, 1, 1),
        shared_width=64,
    )
    model = seeded_model(config, cloud)
    seen = (engine := Engine(model))(torch.from_numpy(cloud), 0.0)
    shared = model.shared(model.trunk(model.canvas(seen.voxels)))
    torch.testing.assert_close(seen.shared, shared, atol=1e-5 * float(shared.max()), rtol=0)
    scores = (
        torch.cat([task.heat(task.heat_hidden(shared)) for task in model.task_heads], dim=1)[0].flatten(1).sigmoid()
    )
    torch.testing.assert_close(engine.heatmaps(seen.shared), scores, atol=2e-5, rtol=0)


def box(x, y, length, width, yaw):
    return np.array([[x, y, 0, length, width, 1, yaw, 0, 0]], float)


angles = st.one_of(st.floats(-4, 4), st.sampled_from([0, np.pi / 2, np.pi]))
about_the_origin = st.builds(box, st.floats(-0.3, 0.3), st.floats(-0.3, 0.3), st.floats(1, 6), st.floats(1, 3), angles)


@given(about_the_origin, about_the_origin)
def test_footprint_overlap_agrees_with_qhull(a, b):
    planes = []
    for row in (a[0], b[0]):
        normals = unit_vectors(row[6] + np.arange(4) * np.pi / 2)
        planes.append(np.column_stack([normals, -normals @ row[:2] - np.tile(row[3:5], 2) / 2]))
    area = ConvexHull(
        HalfspaceIntersection(np.vstack(planes), np.zeros(2), qhull_options="QJ").intersections, qhull_options="QJ"
    ).volume
    assert footprint_overlap(a, b)[0] == pytest.approx(area, rel=1e-4)
    assert footprint_overlap(a, a)[0] == pytest.approx(a[0, 3] * a[0, 4])


def test_a_suppressed_box_suppresses_nothing():
    chain, usable = torch.tensor(np.vstack([box(x, 0, 4, 2, 0) for x in (0, 2, 4, 20)])).float(), torch.ones(4) > 0
    assert suppress(chain, usable, None, 0.2).tolist() == suppress(chain, usable, 2.0, 1.0).tolist() == [1, 0, 1, 1]


def test_caps_are_reported(detector, cloud):
    model = CenterPoint(replace(detector.config, max_cells=3000, max_boxes=2)).eval().requires_grad_(False)
    model.load_state_dict(detector.model.state_dict())
    found = Detector(model, None)(cloud)
    assert len(found) == 2
    assert "cells past the model's cap of 3000" in found.warnings[0]
    assert "boxes than the model's cap" in found.warnings[1]
