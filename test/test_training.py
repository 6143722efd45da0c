"""The simulator and the trainer."""

from random import Random

import numpy as np
import pytest
import torch
from support import cli, cli_error, on_two_ranks

from mcglm_ros.centerpoint.config import NUSCENES_CLASSES
from mcglm_ros.centerpoint.decode import decode
from mcglm_ros.centerpoint.loading import load_model
from mcglm_ros.centerpoint.model_file import weights_hash
from mcglm_ros.centerpoint.winograd import Winograd
from mcglm_ros.data.nuscenes import NuScenes
from mcglm_ros.geometry import points_in_boxes, pose_from_euler
from mcglm_ros.simulation import objects
from mcglm_ros.simulation.drive import Drive
from mcglm_ros.simulation.lidar import Lidar
from mcglm_ros.simulation.parts import Shape, Surface, slab
from mcglm_ros.simulation.terrain import FLAT
from mcglm_ros.simulation.world import Body, World
from mcglm_ros.training import recipe, trainer
from mcglm_ros.training.backgrounds import read_background
from mcglm_ros.training.bank import UPRIGHT, ObjectBank
from mcglm_ros.training.batches import Batches
from mcglm_ros.training.crops import make_crop
from mcglm_ros.training.example import Example
from mcglm_ros.training.loss import detection_loss
from mcglm_ros.training.recipe import Recipe
from mcglm_ros.training.scenes import RealScenes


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


@pytest.mark.parametrize("step", [0, 19])
def test_targets_decode_to_boxes_that_hold_points(drives, step):
    config = trainer.SMALL_MODEL
    for crop in Batches(config, RealScenes([NuScenes(drives)], [], config), Recipe(20, 6, 0, 0.5, 0))[step]:
        cells = (crop.cells // crop.side + crop.corner[1]) * 128 + crop.cells % crop.side + crop.corner[0]
        boxes = decode(torch.from_numpy(crop.targets), torch.from_numpy(cells), 128, config).numpy()
        assert crop.weights.sum() == pytest.approx(crop.peaks.sum(), abs=1e-4)
        assert (crop.heat.reshape(10, -1)[crop.classes, crop.cells][crop.peaks > 0] == 1).all()
        assert sum(len(inside) > 0 for inside in points_in_boxes(crop.points, boxes, 0.2)) >= 0.85 * len(boxes)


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
    crop = make_crop(scene, 32, trainer.SMALL_MODEL, Random(0))
    assert crop.peaks.sum() == weight
    # Where nothing is taught, no other class is punished either.
    assert (crop.heat[1:].max() > 0.8) == (weight == 0)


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


def test_people_in_a_background_get_a_box_and_vehicles_are_removed(tmp_path):
    rng = np.random.default_rng(0)
    road, person, car = (
        rng.uniform(low, high, (60, 3))
        for low, high in (((-9, -9, -1.8), (9, 9, -1.8)), ((5, 1, -1.8), (5.4, 1.4, -0.1)), ((-8, 0, -1.8), (-4, 2, 0)))
    )
    np.pad(np.vstack([road, person, car]), ((0, 0), (0, 2))).astype("f4").tofile(tmp_path / "a.pcd.bin")
    np.repeat(np.uint8([0, 5, 7]), 60).tofile(tmp_path / "a.classes.bin")
    example = read_background(tmp_path / "a.pcd.bin")
    assert (len(example.points), example.names.tolist()) == (120, ["pedestrian"])
    np.testing.assert_allclose(example.boxes[0, :3], (5.2, 1.2, -0.95), atol=0.05)


def test_training_lowers_the_loss_and_folding_changes_nothing(monkeypatch, tmp_path):
    config, real = trainer.SMALL_MODEL, RealScenes([], [], trainer.SMALL_MODEL)
    crops, model = Batches(config, real, Recipe(1, 6, 0, 1, seed=1))[0], trainer.new_model(0)
    before, fold = sum(detection_loss(model, crops, 1)).item(), trainer.finished
    monkeypatch.setattr(recipe, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(trainer, "finished", lambda model: model)
    trainer.train(model, real, Recipe(25, 3, 0.01, 1, 0), tmp_path / "checkpoint", None, trainer.Group())
    assert sum(detection_loss(model, crops, 1)).item() < 0.85 * before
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
