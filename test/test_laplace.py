"""The covariance and the Fisher, against float64 autograd through the dense network."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import TINY, frames_of, simulated_cloud
from torch.nn.functional import conv2d

from mcglm_ros import Detector, InputError
from mcglm_ros.centerpoint.decode import TaskBoxes, decode
from mcglm_ros.centerpoint.engine import Engine
from mcglm_ros.evaluation.benchmark import seeded_model
from mcglm_ros.fitting import FitSettings, fit_factors
from mcglm_ros.laplace.factors import weight_matrices
from mcglm_ros.laplace.fisher import Fisher, output_noise
from mcglm_ros.laplace.methods import make_method

CELLS = [torch.tensor([0, 7, 27, 33]), torch.tensor([63, 27, 8])]  # corners, edges, the middle, and one in both tasks


def dense_raw(model, canvas, cells_by_task):
    """Raw outputs through whole-map convolutions, as the frameworks compute them."""
    shared, rows = model.shared(model.trunk(canvas)), []
    for task, cells in zip(model.task_heads, cells_by_task):
        branches = task.hidden(shared).chunk(task.branches, dim=1)
        maps = [
            conv2d(branches[b], task.out.weight[o : o + 1], task.out.bias[o : o + 1], padding=1)
            for o, b in enumerate(task.branch_of_output)
        ]
        rows.append(torch.cat(maps, dim=1)[0].flatten(1)[:, cells].T)
    return torch.cat(rows)


def weight_jacobians(model, canvas, cells_by_task, as_boxes):
    """By layer, [boxes, values, outputs, inputs]."""
    model = copy.deepcopy(model).double().requires_grad_()
    values = dense_raw(model, canvas.double(), cells_by_task)
    values = decode(values, torch.cat(cells_by_task), 8, model.config) if as_boxes else values
    holder, rows = copy.deepcopy(model).requires_grad_(False), []
    for value in values.flatten():
        for target, gradient in zip(
            holder.parameters(),
            torch.autograd.grad(value, list(model.parameters()), retain_graph=True, materialize_grads=True),
        ):
            target.copy_(gradient)
        rows.append({name: matrix.clone() for name, matrix in weight_matrices(holder).items()})
    return {name: torch.stack([row[name] for row in rows]).unflatten(0, values.shape) for name in rows[0]}


def pass_at(model, cloud, cells_by_task):
    seen, tasks = Engine(model)(torch.from_numpy(cloud), 0.0, model.trunk_layers()), []
    for task, cells in zip(model.task_heads, cells_by_task):
        features = task.branch_features(seen.shared, cells)
        raw = task.outputs(features)
        tasks.append(TaskBoxes(False, cells, cells, cells, raw, decode(raw, cells, 8, model.config), features))
    return replace(seen, tasks=tasks)


def fitted(model, cloud, depth):
    return fit_factors(model, frames_of(cloud, simulated_cloud("other")), FitSettings(depth, 0.0), prior_precision=50.0)


def correlation_error(ours, reference):
    sigma = torch.diagonal(reference, dim1=1, dim2=2).sqrt().clamp(min=1e-12)
    return ((ours - reference) / (sigma[:, :, None] * sigma[:, None])).abs()


def test_regression_at_cells_equals_the_dense_network(tiny, cloud):
    seen = pass_at(tiny, cloud, CELLS)
    torch.testing.assert_close(
        seen.joined("raw"), dense_raw(tiny, tiny.canvas(seen.voxels), CELLS), atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize(("depth", "velocity"), [("head", True), ("head", False), ("neck", True), ("backbone", True)])
def test_exact_agrees_with_autograd(cloud, depth, velocity):
    model = seeded_model(replace(TINY, velocity=velocity), cloud)
    factors, seen = fitted(model, cloud, depth), pass_at(model, cloud, CELLS)
    jacobians, reference = weight_jacobians(model, model.canvas(seen.voxels), CELLS, as_boxes=True), 0
    for name, layer in factors.layers.items():
        a, g = layer.a.double(), torch.block_diag(*layer.g.double())
        balance = (a.diag().mean() / g.diag().mean()).sqrt()
        inverse_a = torch.linalg.inv(a + (50**0.5 * balance + 1e-7 * a.trace()) * torch.eye(len(a)))
        inverse_g = torch.linalg.inv(g + 50**0.5 / balance * torch.eye(len(g)))
        reference += torch.einsum("nioa,op,ab,njpb->nij", jacobians[name], inverse_g, inverse_a, jacobians[name])
    assert correlation_error(make_method("exact", model, factors.posterior(), 10)(seen), reference).max() < 1e-4


def true_fisher(jacobian, model):
    rows = (jacobian / output_noise(model)[:, None, None]).flatten(2).flatten(0, 1)
    return rows.T @ rows


def kronecker(layer):
    return torch.kron(torch.block_diag(*layer.g.double()), layer.a.double().contiguous())


def test_kfac_is_the_true_fisher_of_the_last_layers(tiny, cloud):
    seen, fisher = pass_at(tiny, cloud, CELLS), Fisher(tiny, "head")
    fisher.add(seen, CELLS, seed=0)
    jacobians = weight_jacobians(tiny, tiny.canvas(seen.voxels), CELLS, as_boxes=False)
    for name, layer in fisher.factors().items():
        if ".out." in name:
            torch.testing.assert_close(kronecker(layer), true_fisher(jacobians[name], tiny), rtol=1e-4, atol=1e-3)


def test_kfac_is_the_true_fisher_of_every_head_layer_when_one_position_carries_the_gradient(tiny, cloud):
    model, cells = copy.deepcopy(tiny), [torch.tensor([27]), torch.tensor([], dtype=torch.long)]
    for weight in (model.task_heads[0].out.weight, model.task_heads[0].hidden.weight):
        weight *= torch.tensor([[0, 0, 1.0], [0, 0, 0], [0, 0, 0]])
    seen, fisher = pass_at(model, cloud, cells), Fisher(model, "head")
    fisher.add(seen, cells, seed=0)
    jacobians = weight_jacobians(model, model.canvas(seen.voxels), cells, as_boxes=False)
    for name in ("shared", "tasks.0.hidden"):
        expected = true_fisher(jacobians[name], model)
        assert expected.abs().max() > 0.01
        torch.testing.assert_close(kronecker(fisher.factors()[name]), expected, rtol=1e-4, atol=1e-5)


def test_trunk_factors_have_the_trace_of_the_position_wise_fisher(tiny, cloud):
    """In expectation over the random signs, for strided, plain and transposed convs."""
    seen, fisher, model = pass_at(tiny, cloud, CELLS), Fisher(tiny, "backbone"), copy.deepcopy(tiny).requires_grad_()
    for seed in range(300):
        fisher.add(seen, CELLS, seed)
    expected, recorded = dict.fromkeys(model.trunk_layers(), 0.0), {}
    for name, layer in model.trunk_layers().items():
        layer.register_forward_hook(lambda layer, x, y, name=name: recorded.update({name: (layer, x[0], y)}))
    for value in (dense_raw(model, model.canvas(seen.voxels), CELLS) / output_noise(model)).flatten():
        gradients = torch.autograd.grad(value, [y for _, _, y in recorded.values()], retain_graph=True)
        for (name, (layer, x, y)), gradient in zip(recorded.items(), gradients):
            input_energy = layer.convolve(x.square(), torch.ones_like(layer.weight), None)
            expected[name] += (gradient.square() * (y > 0) * input_energy).sum().item()
    for name, value in expected.items():
        layer = fisher.factors(1 / 300)[name]
        assert float(layer.a.trace() * layer.g[0].trace()) == pytest.approx(value, rel=0.1)


def test_the_prior_precision_maximises_the_marginal_likelihood(tiny, cloud):
    factors, weights = fit_factors(tiny, frames_of(cloud), FitSettings(score_threshold=0.0)), weight_matrices(tiny)

    def evidence(precision):
        total = 0.0
        for name, layer in factors.layers.items():
            fisher = kronecker(layer)
            total -= precision * weights[name].square().sum() + torch.logdet(
                fisher / precision + torch.eye(len(fisher))
            )
        return total

    best = factors.prior_precision
    assert evidence(best) > max(evidence(best * 1.1), evidence(best / 1.1))


def test_mcglm_is_close_to_exact_at_k_10(detector, cloud):
    ours, exact = (
        detector(cloud).epistemic,
        Detector(detector.model, detector.factors, "exact", score_threshold=0.3)(cloud).epistemic,
    )
    assert len(ours) >= 10
    assert not np.array_equal(ours, exact)
    assert np.median(np.abs(np.sqrt(np.einsum("nii->ni", ours) / np.einsum("nii->ni", exact)) - 1)) <= 0.03
    assert np.linalg.eigvals(np.linalg.solve(exact, ours)).real.min() >= 0.7


@pytest.mark.parametrize(
    ("method", "depth"),
    [("finite-difference", "head"), ("finite-difference", "backbone"), ("mcglm", "neck"), ("mcglm", "backbone")],
)
def test_sampled_methods_converge_to_exact(tiny, cloud, method, depth):
    posterior, seen = fitted(tiny, cloud, depth).posterior(), pass_at(tiny, cloud, CELLS)
    exact = make_method("exact", tiny, posterior, 10)(seen)
    few, many = (correlation_error(make_method(method, tiny, posterior, k)(seen), exact).mean() for k in (10, 1000))
    assert many < min(0.035, few / 3)


def test_sampling_is_linear_when_the_posterior_is_tight(tiny, cloud):
    posterior, seen = replace(fitted(tiny, cloud, "head"), prior_precision=1e7).posterior(), pass_at(tiny, cloud, CELLS)
    sampled, linear = (make_method(name, tiny, posterior, 20)(seen) for name in ("sampling", "finite-difference"))
    assert correlation_error(sampled, linear).mean() < 0.02


def test_boxes_are_identical_under_every_method_and_covariances_are_positive_definite(detector, cloud):
    reference = detector(cloud)
    for method in ("mcglm", "Exact", "finite_difference", "sampling", "dropout"):
        found = Detector(detector.model, detector.factors, method, k=3, score_threshold=0.3)(cloud)
        assert found.boxes.tobytes() == reference.boxes.tobytes()
        assert found.scores.tobytes() == reference.scores.tobytes()
        np.linalg.cholesky(np.concatenate([found.covariances, found.epistemic]))
    assert np.array_equal(detector(cloud).covariances, reference.covariances)


def test_a_heading_of_zero_length_still_gives_a_usable_covariance(detector, cloud):
    model = copy.deepcopy(detector.model)
    model.task_heads[0].out.weight[6:8] = model.task_heads[0].out.bias[6:8] = 0
    covariances = Detector(model, detector.factors, score_threshold=0.3)(cloud).covariances
    np.linalg.cholesky(covariances)
    np.testing.assert_allclose(covariances[:, 6, 6], np.pi**2 / 3, rtol=1e-3)


def test_more_fitting_data_shrinks_the_epistemic_part(detector, cloud):
    clouds = [simulated_cloud(str(seed), 1) for seed in range(6)]
    few, many = (fit_factors(detector.model, frames_of(*some), FitSettings(), 100.0) for some in (clouds[:1], clouds))
    wide, narrow = (
        Detector(detector.model, factors, score_threshold=0.3)(cloud).epistemic[:, 0, 0] for factors in (few, many)
    )
    assert np.median(narrow / wide) < 0.6


def test_too_many_draws_are_refused(detector):
    with pytest.raises(InputError, match="k must be from 2 to"):
        Detector(detector.model, detector.factors, "finite-difference", k=4096)
