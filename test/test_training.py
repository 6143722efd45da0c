"""The simulator and the trainer."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from support import cli, cli_error, on_two_ranks

from mcglm_ros.centerpoint.config import NUSCENES_CLASSES, ModelConfig
from mcglm_ros.centerpoint.decode import decode
from mcglm_ros.centerpoint.loading import load_model
from mcglm_ros.centerpoint.model_file import weights_hash
from mcglm_ros.centerpoint.voxels import voxelize
from mcglm_ros.centerpoint.winograd import Winograd
from mcglm_ros.data.nuscenes import NuScenes
from mcglm_ros.geometry import points_in_boxes, pose_from_euler
from mcglm_ros.simulation import objects
from mcglm_ros.simulation.drive import Drive
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.simulation.parts import Shape, Surface, slab
from mcglm_ros.simulation.terrain import FLAT
from mcglm_ros.simulation.world import Body, World
from mcglm_ros.training import batches, loss, recipe, trainer
from mcglm_ros.training.backgrounds import read_background
from mcglm_ros.training.bank import UPRIGHT, ObjectBank
from mcglm_ros.training.batches import Batches
from mcglm_ros.training.crops import Scene, make_crops
from mcglm_ros.training.example import Example, with_lag
from mcglm_ros.training.loss import detection_loss
from mcglm_ros.training.optimizer import Optimizer
from mcglm_ros.training.recipe import Recipe
from mcglm_ros.training.scenes import RealScenes
from mcglm_ros.training.variation import surface, varied


@pytest.mark.parametrize("name", NUSCENES_CLASSES)
def test_a_simulated_objects_returns_lie_in_its_box(name):
    world = World(
        [
            Body(name, objects.make(name, Random(seed), seed % 2), 12, 15 * seed - 15, seed, speed=2)
            for seed in range(3)
        ],
        FLAT,
    )
    rows, bodies = Lidar(64, 0.0).sweep(
        world, 1.0, pose_from_euler((0, 0, 1.8)), np.random.default_rng(0), ground=False
    )
    rows[:, 2] += 1.8
    for index, inside in enumerate(points_in_boxes(rows, world.boxes(1.0), margin=0.15)):
        assert len(inside) >= 0.95 * (bodies == index).sum() > 0


def batch(config, size, roots=(), step=0, device="cpu"):
    real = RealScenes([NuScenes(root) for root in roots], [], config)
    return next(Batches(config, real, Recipe(20, size, 0, 0.5, seed=1)).starting_at(step, torch.device(device)))


@pytest.mark.parametrize("step", [0, 19])
def test_targets_decode_to_boxes_that_hold_points(drives, step):
    crops = batch(trainer.SMALL_MODEL, 4, [drives], step)
    targets, side = crops.targets, crops.side
    owners, rows, columns = torch.unravel_index(targets.cells, (4, side, side))
    cells = (rows + crops.corners[owners, 1]) * 128 + columns + crops.corners[owners, 0]
    boxes = decode(targets.raw, cells, 128, trainer.SMALL_MODEL)
    assert targets.weights.sum().item() == pytest.approx(targets.peaks.sum().item(), abs=1e-4)
    assert (targets.heat[owners, targets.classes, rows, columns][targets.peaks > 0] == 1).all()
    for crop in range(4):
        held = points_in_boxes(crops.points[crops.owners == crop].numpy(), boxes[owners == crop].numpy(), 0.2)
        assert sum(len(inside) > 0 for inside in held) >= 0.85 * len(held) > 0


def test_a_crops_boxes_turn_and_stretch_with_its_points():
    """The points are a box's centre, its nose, its roof, and where it will be in a second."""
    box, marks = [10, 4, -1, 4, 2, 1.6, np.pi / 2, 3, -2], [[10, 4, -1], [10, 6, -1], [10, 4, -0.2], [13, 2, -1]]
    example = Example(np.pad(np.float32(marks), ((0, 0), (0, 2))), np.array([box]), np.array(["car"]), np.array([40]))
    config, noise = trainer.SMALL_MODEL, np.random.default_rng(0)
    crops = make_crops([Scene.of(example, config.classes, noise)] * 20, 64, config, noise)
    cells, raw = (column[crops.targets.peaks > 0] for column in (crops.targets.cells, crops.targets.raw))
    boxes = decode(raw, (cells // 64 % 64 + crops.corners[:, 1]) * 128 + cells % 64 + crops.corners[:, 0], 128, config)
    centre, nose, roof, later = crops.points[:, :3].view(20, 4, 3).unbind(1)
    ahead = torch.stack([boxes[:, 6].cos(), boxes[:, 6].sin()], dim=1) * boxes[:, 3:4] / 2
    found = centre, (nose - centre)[:, :2], (roof - centre)[:, 2], (later - centre)[:, :2]
    torch.testing.assert_close(found, (boxes[:, :3], ahead, boxes[:, 5] / 2, boxes[:, 7:]), atol=0.1, rtol=0)


@pytest.mark.parametrize("config", [trainer.SMALL_MODEL, ModelConfig()], ids=["slices", "pillars"])
def test_training_sees_the_map_that_detection_does(config):
    crops, model = batch(config, 2), trainer.finished(trainer.new_model(0, config))
    side = crops.side * config.head_stride
    for index, (ours, (x, y)) in enumerate(zip(loss._canvas(model, crops), crops.corners * config.head_stride)):
        whole = model.canvas(voxelize(crops.points[crops.owners == index], config))
        assert ours.any()
        torch.testing.assert_close(ours, whole[0, :, y : y + side, x : x + side], atol=1e-4, rtol=1e-4)


def test_the_winograd_conv_has_the_gradients_of_a_plain_one():
    torch.manual_seed(0)
    x, weight = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3, 8, 12), (5, 3, 3, 3)))
    ours, plain = Winograd(weight, torch.zeros(5), 4).convolve(x), torch.nn.functional.conv2d(x, weight, padding=1)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.sin().sum(), (x, weight))] for y in (ours, plain)))


def test_a_dense_sensors_view_is_resampled_to_a_sparser_ones():
    world = World(
        [Body("bus", objects.Model((1, 8, 3), [slab(Shape.BOX, (0, 1), 8, (0, 3), Surface(200))]), 15, 0, 0)], FLAT
    )
    dense, sparse = (
        Lidar(beams, 0).sweep(world, 0, pose_from_euler((0, 0, 2.8)), np.random.default_rng(0), ground=False)[0]
        for beams in (64, 32)
    )

    def between_the_edges(points):
        return np.count_nonzero(
            np.abs(np.degrees(np.arcsin(points[:, 2] / np.linalg.norm(points[:, :3], axis=1))) + 4.7) < 2.7
        )

    assert between_the_edges(dense) > 4 * between_the_edges(sparse)
    assert between_the_edges(Lidar(32).resampled(dense, 0)) == pytest.approx(between_the_edges(sparse), rel=0.03)


@pytest.mark.parametrize("beams", [16, 32, 64, 128])
def test_a_sensors_pattern_is_read_from_its_sweep(beams):
    lidar = Lidar(beams)
    found = Lidar.like(Drive("tests", 1, lidar).sweep(0)[0])
    assert found.columns == pytest.approx(lidar.columns, rel=0.01)
    assert np.diff(found.elevations).mean() == pytest.approx(np.diff(lidar.elevations).mean(), rel=0.05)
    assert found.elevations[-1] == pytest.approx(lidar.elevations[-1], abs=0.01)


@pytest.mark.parametrize(("count", "weight"), [(40, 1), (8, 0.5), (2, 0)])
def test_an_object_counts_by_how_well_it_is_seen(count, weight):
    box = np.array([[10.0, 0, -1, 4, 2, 1.6, 0, 0, 0]])
    scene = Example(np.float32([[10, 0, -1, 20, 0]] * count), box, np.array(["car"]), np.array([count]))
    config, noise = trainer.SMALL_MODEL, np.random.default_rng(0)
    targets = make_crops([Scene.of(scene, config.classes, noise)], 32, config, noise).targets
    assert targets.peaks.sum() == weight
    # Where nothing is taught, no other class is punished either.
    assert (targets.heat[0, 1:].max() > 0.8) == (weight == 0)


def test_posts_are_cut_out_as_scenery_and_walls_and_people_are_not_among_them():
    def column(x, y):
        return np.linspace((x, y, -1.8), (x, y, 0), 40)

    road = np.stack(np.meshgrid(np.arange(5, 20, 0.3), np.arange(-8, 8, 0.3), [-1.8]), axis=-1).reshape(-1, 3)
    wall = [column(16, y) for y in np.arange(-4, 4, 0.1)]
    points = np.pad(np.vstack([road, column(10, 3), column(10, -3), *wall]), ((0, 0), (0, 2))).astype("f4")
    person, bank = np.array([[10, -3, -0.9, 0.7, 0.7, 1.8, 0, 0, 0]]), ObjectBank()
    bank.add(
        Example(points, person, np.array(["pedestrian"]), np.array([40])), np.arange(1), NUSCENES_CLASSES, Random(0)
    )
    ((post,),) = bank.objects[UPRIGHT].values()
    np.testing.assert_allclose(post.points[:, :2], np.broadcast_to((10, 3), (len(post.points), 2)))
    assert len(bank.objects["pedestrian"]) == 1


def scanned(name, x, y, yaw, lidar):
    """One simulated object's returns, from 1.8 m up, and its box."""
    world = World([Body(name, objects.make(name, Random(3), False), x, y, yaw)], FLAT)
    rows = lidar.sweep(world, 0, pose_from_euler((0, 0, 1.8)), np.random.default_rng(0), ground=False)[0]
    return rows, world.boxes(0)[0] - np.eye(9)[2] * 1.8


def background(folder, by_class):
    road = np.pad(np.mgrid[-20:20, -20:20].reshape(2, -1).T, ((0, 0), (0, 3))) - np.eye(5)[2] * 1.8
    np.vstack([road, *by_class.values()]).astype("f4").tofile(folder / "a.pcd.bin")
    np.repeat(np.uint8([0, *by_class]), [len(road), *map(len, by_class.values())]).tofile(folder / "a.classes.bin")
    return read_background(folder / "a.pcd.bin")[0], len(road)


def test_people_in_a_background_get_a_box_and_trucks_are_removed(tmp_path):
    (person, box), (truck, _) = scanned("pedestrian", 7, 1, 0, Lidar()), scanned("truck", -12, 3, 1, Lidar())
    example, road = background(tmp_path, {5: person, 8: truck})
    assert (len(example.points), example.names.tolist()) == (road + len(person), ["pedestrian"])
    np.testing.assert_allclose(example.boxes[0, :3], box[:3], atol=0.15)


@pytest.mark.parametrize(("x", "y", "yaw"), [(10, 5, 0), (-9, 8, 0.9), (3, -12, 2.8), (-12, -6, 1.6)])
def test_a_car_in_a_background_gets_the_box_that_it_was_scanned_in(tmp_path, x, y, yaw):
    car, box = scanned("car", x, y, yaw, Lidar())
    (found,) = background(tmp_path, {7: car})[0].boxes
    assert np.linalg.norm(found[:3] - box[:3]) < 0.5
    assert abs(np.sin(found[6] - yaw)) < 0.1


def test_a_far_persons_surface_gives_the_near_view():
    far, near = (scanned("pedestrian", x, 0, 1, Lidar(64, 0))[0] for x in (18, 9))
    filled = Lidar(64).resampled(surface(far, np.random.default_rng(0)) - np.eye(5)[0] * 9, 0)
    assert len(far) < 0.3 * len(near)
    assert len(filled) == pytest.approx(len(near), rel=0.25)
    assert np.median(KDTree(near[:, :3]).query(filled[:, :3])[0]) < 0.04
    # Three rings on a person say nothing of what lies between them.
    assert surface(scanned("pedestrian", 25, 0, 1, Lidar(32))[0], np.random.default_rng(0)) is None


@pytest.mark.parametrize("name", ["pedestrian", "car"])
def test_a_varied_object_stays_in_its_box_and_leaves_the_original_alone(name):
    points, box = scanned(name, 12, 5, 1, Lidar(64))
    item, rng = Example(with_lag(points), box[None], np.array([name]), np.array([len(points)])), Random(0)
    for _ in range(20):
        view = varied(item, Lidar(64), rng, distance=9)
        assert np.hypot(*view.boxes[0, :2]) == pytest.approx(9)
        assert len(points_in_boxes(view.points, view.boxes, margin=0.15)[0]) > 0.95 * len(view.points) > 30
    np.testing.assert_array_equal(item.points, with_lag(points))


def test_fine_tuning_moves_a_layer_by_the_same_share_however_it_was_folded():
    def changes(size):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(4, 4, 3)
        before = [parameter.data.mul_(size).clone() for parameter in layer.parameters()]
        for parameter in layer.parameters():
            parameter.grad = torch.randn_like(parameter)
        Optimizer(layer, relative=True).step(0.01)
        return [((now - old).norm() / old.norm()).item() for now, old in zip(layer.parameters(), before)]

    assert changes(0.1) == pytest.approx(changes(1), rel=1e-3)
    assert min(changes(1)) > 0.005


@pytest.mark.parametrize("slices", [12, 0])
def test_bfloat16_gives_the_gradients_of_float32(monkeypatch, slices):
    config = replace(trainer.SMALL_MODEL, slices=slices)
    crops = batch(config, 2)

    def gradients(quick):
        monkeypatch.setattr(loss, "has_quick_bfloat16", lambda device: quick)
        model = trainer.finished(trainer.new_model(0, config)).requires_grad_(True)
        return torch.autograd.grad(sum(detection_loss(model, crops, 1)), list(model.parameters()))

    similarities = [
        torch.cosine_similarity(a.flatten(), b.flatten(), 0) for a, b in zip(*map(gradients, (True, False)))
    ]
    assert 0.97 < min(similarities) < 0.99999


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_gives_the_gradients_of_the_cpu():
    def gradients(device):
        model = load_model(None, None, None).requires_grad_(True).to(device)
        losses = detection_loss(model, batch(model.config, 4, device=device), 1)
        return torch.cat([part.flatten().cpu() for part in torch.autograd.grad(sum(losses), list(model.parameters()))])

    assert torch.cosine_similarity(gradients("cuda"), gradients("cpu"), 0) > 0.95


def test_training_lowers_the_loss_and_folding_changes_nothing(monkeypatch, tmp_path):
    config, real = trainer.SMALL_MODEL, RealScenes([], [], trainer.SMALL_MODEL)
    crops, model = batch(config, 6), trainer.new_model(0)
    before, fold = sum(detection_loss(model, crops, 1)).item(), trainer.finished
    monkeypatch.setattr(recipe, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(trainer, "finished", lambda model: model)
    trainer.train(model, real, Recipe(40, 3, 0.01, 1, 0), tmp_path / "checkpoint", None, trainer.Group())
    assert sum(detection_loss(model, crops, 1)).item() < 0.85 * before
    monkeypatch.setattr(loss, "has_quick_bfloat16", lambda device: False)
    assert sum(detection_loss(model.eval(), crops, 1)).item() == pytest.approx(
        sum(detection_loss(fold(model), crops, 1)).item(), rel=1e-4
    )


def test_batch_norms_are_fixed_once_a_run_has_settled(monkeypatch, drives, tmp_path):
    monkeypatch.setattr(recipe, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(trainer, "finished", lambda model: model)
    model, real = trainer.new_model(0), RealScenes([NuScenes(drives)], [], trainer.SMALL_MODEL)
    trainer.train(model, real, Recipe(8, 2, 0.001, 0, 0), tmp_path / "checkpoint", None, trainer.Group())
    assert {layer.norm.num_batches_tracked.item() for layer in model.layers().values()} == {6}


def test_an_interrupted_run_resumes_to_the_same_weights(monkeypatch, drives, tmp_path):
    monkeypatch.setattr(batches, "CROPS_A_SCENE", 1)  # so that the window has moved
    options = "train", drives, "--steps", 3, "--batch-size", 2, "--device", "cpu", "--output"
    cli(*options, tmp_path / "whole.safetensors")
    steps = []

    def interrupted(model, crops, progress):
        steps.append(round(3 * progress))
        if len(steps) == 3:
            raise OSError("power cut")
        return detection_loss(model, crops, progress)

    monkeypatch.setattr(trainer, "CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr(trainer, "detection_loss", interrupted)
    assert "power cut" in cli_error(*options, tmp_path / "resumed.safetensors")
    assert "other data or settings" in cli_error(*options, tmp_path / "resumed.safetensors", "--seed", 1)
    cli(*options, tmp_path / "resumed.safetensors")
    assert steps == [0, 1, 2, 2]
    assert len({weights_hash(load_model(path)) for path in tmp_path.iterdir()}) == 1


def test_fine_tuning_under_torchrun(detector, drives, cloud, tmp_path):
    options = [
        "train",
        drives,
        "--model",
        "bundled",
        "--steps",
        2,
        "--batch-size",
        1,
        "--simulated-share",
        0,
        "--device",
        "cpu",
    ]
    on_two_ranks(*options, "-o", tmp_path / "tuned.safetensors")
    change = (load_model(tmp_path / "tuned.safetensors").shared.weight - detector.model.shared.weight).abs().max()
    assert 0 < change < 1e-3
