"""The fixed-shape pass that a CUDA graph replays. All but the last test run without a GPU."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import TINY, assert_same_boxes, frames_of, simulated_cloud
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mcglm_ros import Detector, replay
from mcglm_ros.centerpoint import shapes, sites, voxels
from mcglm_ros.centerpoint.engine import Engine
from mcglm_ros.evaluation.benchmark import seeded_model, threshold_for
from mcglm_ros.fitting import FitSettings, fit_factors
from mcglm_ros.laplace.methods import make_method
from mcglm_ros.replay import Replay

SMALL = replace(TINY, point_range=(-25.6, -25.6, -5, 25.6, 25.6, 3), max_candidates=40, max_boxes=20)
PILLAR = replace(SMALL, max_cells=900, nms_distance_m=(4.0, 3.5), min_heading_norms=(0.01, 0.0, 0.0))
UNCAPPED = replace(
    SMALL, pillar_widths=(4, 6), max_points=0, sampled_points=5, max_cells=0, best_class_only=True, nms_iou=0.0
)
VOXEL = replace(
    SMALL,
    voxel_size=(0.4, 0.4, 0.2),
    pillar_widths=(),
    sparse_widths=(4, 4, 5, 3, 4),
    block_widths=(4, 5),
    block_depths=(0, 0),
    block_strides=(1, 2),
    neck_widths=(3, 3),
    neck_scales=(1, 2),
    max_cells=5000,
)
CASES = {
    "pillar": (PILLAR, "head", "mcglm"),
    "uncapped, rotated NMS": (UNCAPPED, "head", "exact"),
    "slices": (replace(UNCAPPED, slices=4), "head", "mcglm"),
    "voxel": (VOXEL, "head", "mcglm"),
    "deep Fisher": (PILLAR, "backbone", "mcglm"),
    "finite differences": (PILLAR, "head", "finite-difference"),
}


@pytest.fixture(scope="module", params=CASES)
def small(request, cloud):
    config, depth, method = CASES[request.param]
    model = seeded_model(config, cloud)
    factors = fit_factors(model, frames_of(cloud), FitSettings(depth=depth), 10.0)
    return Detector(model, factors, method, k=2, score_threshold=threshold_for(model, cloud, 25))


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    """So that every size has to grow."""
    monkeypatch.setattr(replay, "USUAL_POINTS", 100)
    monkeypatch.setattr(voxels, "USUAL_CELLS", 10)
    monkeypatch.setattr(shapes, "USUAL_ROUNDS", 1)


def with_fixed_shapes(detector):
    detector = copy.copy(detector)
    detector.replay = Replay(detector.on_device, torch.device("cpu"))
    return detector


def assert_same(found, expected, rtol=1e-3):
    assert found.warnings == expected.warnings
    assert len(found) == len(expected)
    if len(found):
        order = assert_same_boxes(*(np.column_stack([side.boxes, side.scores]) for side in (found, expected)), 1e-3)
        assert found.labels.tolist() == expected.labels[order].tolist()
        for ours, theirs in (
            (getattr(side, name) for side in (found, expected)) for name in ("covariances", "epistemic")
        ):
            sigmas = np.sqrt(np.einsum("nii->ni", theirs[order]))
            assert (np.abs(ours - theirs[order]) <= rtol * sigmas[:, :, None] * sigmas[:, None]).all()


def test_fixed_shapes_give_the_same_detections(small, cloud):
    fixed = with_fixed_shapes(small)
    assert len(small(cloud)) == 25
    for points in (cloud[:60], cloud, cloud[:0], cloud + np.float32([500, 0, 0, 0, 0]), cloud[::40]):
        assert_same(fixed(points), small(points))


def test_the_same_for_the_bundled_model_and_its_variance_head(detector, cloud):
    assert_same(with_fixed_shapes(detector)(cloud), detector(cloud))


def test_a_trace_of_one_cloud_serves_another(small, cloud):
    """As in a CUDA graph, whatever Python decided during the trace stays decided."""
    graph, threshold = with_fixed_shapes(small).replay, torch.tensor(small.score_threshold)
    first, second = (torch.from_numpy(points[:20_000]) for points in (cloud, simulated_cloud("other", 1)))
    graph(cloud, 0.0)
    trace = make_fx(lambda points, threshold: graph.packed(points, threshold))(first, torch.ones(()))
    torch.testing.assert_close(
        trace(second, threshold), graph.packed(second, threshold), rtol=0, atol=0, equal_nan=True
    )


class HostTensors(TorchDispatchMode):
    """Lists the operators that read or write host memory, which a CUDA graph cannot hold."""

    def __init__(self):
        super().__init__()
        self.found, self.dtypes = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        for value in tree_leaves((args, kwargs, result)):
            if isinstance(value, torch.Tensor) and operator.namespace == "aten":
                self.dtypes.add(value.dtype)
                if value.is_cpu or operator is torch.ops.aten.lift_fresh.default:
                    self.found.add(operator)
        return result


def test_every_tensor_stays_on_the_device(small, request):
    """Fake tensors hold no values, so they also refuse whatever would make the host wait for the device."""
    detector, posterior, graph = copy.copy(small), small.factors.posterior(), with_fixed_shapes(small).replay
    model = copy.deepcopy(small.model).to("meta")
    detector.engine, detector.propagate = Engine(model), make_method(small.method, model, posterior, small.k)
    graph.work = detector.on_device
    for cache in (shapes._constant, sites._bordered):
        request.addfinalizer(cache.cache_clear)
    with FakeTensorMode(allow_non_fake_inputs=True):
        inputs = torch.empty(50_000, 5, device="meta"), torch.empty((), device="meta")
        graph.packed(*inputs)
        with HostTensors() as host:
            assert graph.packed(*inputs).device.type == "meta"
    assert not host.found
    assert {dtype for dtype in host.dtypes if dtype.is_floating_point} == {torch.float32, torch.float64}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_agrees_with_the_cpu(small, cloud):
    model = copy.deepcopy(small.model).cuda()
    cuda = Detector(model, small.factors, small.method, small.k, small.score_threshold)
    for points in (cloud, cloud[::2], cloud):
        assert_same(cuda(points), small(points), rtol=0.02)
