"""Everything that the report says about the covariance."""

from typing import Any

import numpy as np

from mcglm_ros.calibration.calibration import Calibration, well_conditioned
from mcglm_ros.calibration.isotonic import CONFIDENCES
from mcglm_ros.evaluation.ranking import accurate_by, auroc, position_sigma, ranking_summary, threshold_curves
from mcglm_ros.evaluation.reliability import (
    best_constant,
    binned,
    covariance_summary,
    estimate,
    reliability,
    score_reliability,
)
from mcglm_ros.evaluation.tracking import track
from mcglm_ros.geometry import wrap_angle
from mcglm_ros.outcomes import Outcomes

CONSTANT = "constant by class"


def uncertainty_metrics(outcomes: Outcomes, calibration: Calibration, main: str) -> dict[str, Any]:
    """`main` names the method in `outcomes.epistemic` that the node would publish."""
    matched, evidence, hit = outcomes.matched, outcomes.matched.evidence, outcomes.matched.hit
    hits, accurate = matched[hit], accurate_by(matched)
    sigmas = calibration.aleatoric_sigmas(evidence)
    epistemic = {name: well_conditioned(values.astype(float)) for name, values in outcomes.epistemic.items()}
    nothing = np.zeros_like(epistemic[main])

    covariances = {name: calibration.covariance(evidence, values, sigmas) for name, values in epistemic.items()}
    covariances["uncalibrated"] = Calibration().covariance(evidence, epistemic[main])
    alone = "variance head alone" if "head.w1" in calibration.tensors else "noise model alone"
    covariances[alone] = Calibration().covariance(evidence, nothing, sigmas)
    covariances[CONSTANT] = best_constant(hits, evidence.labels)
    blind = evidence.spans == 0  # the constant, too, must know that there is no velocity estimate
    covariances[CONSTANT][blind, 7:, 7:] = covariances[main][blind, 7:, 7:]
    rankings = {name: position_sigma(values) for name, values in covariances.items()} | {
        "score alone": 1 - evidence.scores
    }

    methods: dict[str, dict[str, float]] = {}
    for name, ranking in rankings.items():
        methods[name] = ranking_summary(ranking, matched, accurate) | {"time_ms": outcomes.times_ms.get(name, np.nan)}
        if name in covariances:
            methods[name] |= covariance_summary(hits, covariances[name][hit])
    epistemic_sigmas = {name: position_sigma(values) for name, values in epistemic.items()}
    spread = np.column_stack([np.hypot(*hits.errors()[:, :2].T), rankings[main][hit], epistemic_sigmas[main][hit]])
    scored = np.isin(np.char.lower(evidence.names), np.concatenate([frame.labels.names for frame in outcomes.frames]))

    def auroc_of(name: str) -> dict[str, Any]:
        ranking, good = rankings[name][hit], accurate["distance"][hit]
        return estimate(lambda rows: auroc(ranking[rows], good[rows]), hits.drives)

    return {
        "method": main,
        "calibration": calibration.state,
        "boxes": len(matched),
        "matched_boxes": len(hits),
        "drives": len(np.unique(hits.drives)),
        "drives_used_in_calibration": np.intersect1d(matched.drives, calibration.report.get("drives", [""])).tolist(),
        "heading_flips": float((np.abs(wrap_angle(hits.truth[:, 6] - hits.evidence.boxes[:, 6])) > np.pi / 2).mean()),
        "detection_ms": outcomes.times_ms["detection"],
        "methods": methods,
        "epistemic_alone": {
            name: {"median_sigma_m": float(np.median(sigma[hit]))} | ranking_summary(sigma, matched, accurate)
            for name, sigma in epistemic_sigmas.items()
        },
        "auroc": {name: auroc_of(name) for name in (main, "score alone")},
        "curves": {
            by: {name: threshold_curves(r, good) for name, r in rankings.items()} for by, good in accurate.items()
        },
        "confidences": CONFIDENCES,
        "reliability": {
            "before": reliability(hits, covariances["uncalibrated"][hit], Calibration()),
            "after": reliability(hits, covariances[main][hit], Calibration()),
            "after, isotonic": reliability(hits, covariances[main][hit], calibration),
        },
        "scores": {
            name: score_reliability(values[scored], hit[scored], matched.drives[scored])
            for name, values in (("before", evidence.scores), ("after", calibration.probability(evidence.scores)))
        },
        "sigma_by": {
            "range (m)": binned(spread, hits.evidence.ranges),
            "points": binned(spread, hits.evidence.point_counts),
        },
        "kalman_filter": {name: result for name in (main, CONSTANT) if (result := track(outcomes, covariances[name]))},
    }
