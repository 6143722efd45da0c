"""Recalibration, on errors drawn from a known model."""

import numpy as np
import pytest
from support import cli, cli_error, detect

from mcglm_ros import InputError
from mcglm_ros.calibration.calibration import Calibration
from mcglm_ros.calibration.evidence import Evidence
from mcglm_ros.calibration.matched import Matched
from mcglm_ros.calibration.selection import calibrate
from mcglm_ros.evaluation.reliability import reliability, score_reliability
from mcglm_ros.geometry import box_axes, in_box_axes

CLASSES = ("car", "truck", "bus")


def synthetic(seed, count=4000, heavy=False, feature_gain=0.0):
    """Trucks are twice as wrong as the default says, and buses are rare. The epistemic part counts nine-fold."""
    rng = np.random.default_rng(seed)
    labels, scores = rng.choice(3, count, p=[0.6, 0.397, 0.003]), rng.uniform(0.1, 1, count)
    boxes = rng.uniform((-40, -40, -1, 3, 1.5, 1.4, -3, -5, -5), (40, 40, 0, 6, 2.5, 2, 3, 5, 5), (count, 9))
    features = rng.normal(size=(count, 4))
    evidence = Evidence(
        boxes,
        labels,
        np.array(CLASSES)[labels],
        scores,
        np.ones(count),
        np.full(count, 50.0),
        np.full(count, 0.45),
        features,
    )
    aleatoric = (
        Calibration().aleatoric_sigmas(evidence)
        * np.where(labels == 1, 2, 1)[:, None]
        * np.exp(feature_gain * features[:, :1])
    )
    aleatoric[:, 6] /= 4
    spread, axes = rng.uniform(0, 0.1, (count, 1)) * np.ones(9), box_axes(boxes)
    noise = rng.standard_t(3, (count, 9)) if heavy else rng.normal(size=(count, 9))
    sigmas = np.hypot(aleatoric, 3 * spread)
    truth = boxes + (axes @ (sigmas * noise)[..., None])[..., 0]
    truth[rng.random(count) < 0.2, 6] += np.pi
    truth[rng.random(count) > scores**0.5] = np.nan
    matched = Matched(
        evidence, truth, np.arange(count).astype(str), (np.arange(count) % 12).astype(str), np.arange(count)
    )
    return matched, spread[:, :, None] ** 2 * np.eye(9), sigmas


def sigma_ratios(calibration, matched, epistemic, sigmas):
    covariances = in_box_axes(matched.evidence.boxes, calibration.covariance(matched.evidence, epistemic))
    return np.sqrt(np.einsum("nii->ni", covariances)) / sigmas


def test_temperatures_find_both_weights_despite_flipped_headings_and_pool_the_rare_class():
    matched, epistemic, _ = synthetic(0)
    calibration = calibrate(matched, epistemic, CLASSES, "temperature")
    assert np.median(np.abs(np.log(sigma_ratios(calibration, *synthetic(1)))), axis=0).max() < 0.08
    car, truck, bus = calibration.tensors["temperatures"][:, :, 3].numpy()
    assert (car[0], truck[1] / car[1]) == pytest.approx((9, 4), rel=0.4)
    assert car[1] < bus[1] < truck[1]


def test_gross_errors_do_not_blow_up_every_box():
    matched, epistemic, _ = synthetic(0)
    matched.truth[::200, 3] += 300
    assert np.median(sigma_ratios(calibrate(matched, epistemic, CLASSES, "temperature"), *synthetic(1))[:, 3]) < 1.1


def test_the_head_wins_where_the_features_tell_and_isotonic_maps_fix_heavy_tails():
    matched, epistemic, _ = synthetic(0, heavy=True, feature_gain=0.7)
    calibration = calibrate(matched, epistemic, CLASSES)
    assert "head" in calibration.report["method"]
    matched, epistemic, _ = synthetic(1, heavy=True, feature_gain=0.7)
    covariances, hits = calibration.covariance(matched.evidence, epistemic)[matched.hit], matched[matched.hit]
    gaussian, mapped = (reliability(hits, covariances, maps) for maps in (Calibration(), calibration))
    assert (
        mapped["miscalibration_area"]["position"]["value"]
        < 0.015
        < gaussian["miscalibration_area"]["position"]["value"]
    )
    assert mapped["ellipse_coverage"]["0.9"]["value"] == pytest.approx(0.9, abs=0.02)
    scores = matched.evidence.scores
    before, after = (
        score_reliability(values, matched.hit, matched.drives)["ece"]["value"]
        for values in (scores, calibration.probability(scores))
    )
    assert after < 0.03 < before


def test_correlations_survive():
    matched, epistemic, _ = synthetic(0)
    calibration = calibrate(matched, epistemic, CLASSES, "temperature")
    correlated = 100 * (0.3 * np.eye(9) + 0.7) * np.ones((len(matched), 1, 1))
    covariances = calibration.covariance(matched.evidence, correlated)
    np.linalg.cholesky(covariances)
    np.testing.assert_allclose(
        covariances[:, 3, 4] / np.sqrt(covariances[:, 3, 3] * covariances[:, 4, 4]), 0.7, atol=0.01
    )


def test_too_few_labels_are_refused():
    with pytest.raises(InputError, match="needs at least 40"):
        calibrate(*synthetic(0, count=30)[:2], CLASSES)


def test_the_command_changes_the_covariance_and_nothing_else(drives, bag, tmp_path):
    assert "give --output" in cli_error("calibrate", drives)
    assert "has no labels" in cli_error("calibrate", bag, "--output", tmp_path / "f")
    assert "calibrated (temperature)" in cli(
        "calibrate", drives, "--recalibration", "temperature", "--output", tmp_path / "f"
    )
    before, after = (
        detect(drives, "--scenes", "*0000", *options)[0]["detections"]
        for options in ((), ("--factors", tmp_path / "f"))
    )
    for key in ("box", "score", "epistemic"):
        assert [found[key] for found in before] == [found[key] for found in after]
    assert before[0]["covariance"] != after[0]["covariance"]
