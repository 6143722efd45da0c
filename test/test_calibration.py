"""Recalibration, on errors drawn from a known model."""

import numpy as np
import pytest
from support import cli, cli_error, detect
from synthetic import CLASSES, synthetic

from mcglm_ros import InputError
from mcglm_ros.calibration.calibration import Calibration
from mcglm_ros.calibration.selection import calibrate
from mcglm_ros.evaluation.reliability import reliability, score_reliability
from mcglm_ros.geometry import in_box_axes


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


@pytest.mark.parametrize(("exponent", "kept"), [(0.3, True), (1, False)])
def test_a_score_map_must_suit_every_fold_of_drives(exponent, kept):
    """Scores are too low in three drives. In the fourth they are as well, or they are right as they stand."""
    matched, epistemic, _ = synthetic(0)
    scores = matched.evidence.scores
    matched.drives[:] = np.arange(len(matched)) % 4
    matched.truth[~matched.hit] = matched.evidence.boxes[~matched.hit]
    chances = scores ** np.where(matched.drives == "0", exponent, 0.3)
    matched.truth[np.random.default_rng(5).random(len(matched)) > chances] = np.nan
    probabilities = calibrate(matched, epistemic, CLASSES, "temperature").probability(scores)
    assert (probabilities != scores).any() == kept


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
