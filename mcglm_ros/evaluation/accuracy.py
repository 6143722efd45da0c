"""Detection accuracy: the nuScenes benchmark's metrics, and average precision on clearly visible objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcglm_ros.calibration.residuals import MATCH_DISTANCE_M, match
from mcglm_ros.centerpoint.config import NUSCENES_CLASSES
from mcglm_ros.data.nuscenes import NuScenes, Scan
from mcglm_ros.errors import InputError
from mcglm_ros.evaluation.submission import WorldBoxes
from mcglm_ros.geometry import Array, points_in_boxes, wrap_angle

CLASS_RANGE_M = {"pedestrian": 40, "motorcycle": 40, "bicycle": 40, "traffic_cone": 30, "barrier": 30}
DEFAULT_RANGE_M = 50
DISTANCES_M = (0.5, 1.0, 2.0, 4.0)
ERRORS = ("trans_err", "scale_err", "orient_err", "vel_err", "attr_err")
UNDEFINED = {"traffic_cone": ERRORS[2:], "barrier": ERRORS[3:]}
RECALLS = np.linspace(0, 1, 101)
FIRST_RECALL, MIN_PRECISION = 11, 0.1  # the benchmark ignores recall and precision up to 10%
CLEAR_POINTS = 10


def _best_first(scores: Array) -> Array:
    return np.argsort(scores, kind="stable")[::-1]  # ties go as in the devkit


def _curves(scores: Array, hit: Array, positives: int) -> tuple[float, Array]:
    """Average precision, and the score at each of RECALLS, for boxes sorted best first."""
    if not positives or not hit.any():
        return 0.0, np.zeros(len(RECALLS))
    found = hit.cumsum()
    precision = np.interp(RECALLS, found / positives, found / np.arange(1, len(hit) + 1), right=0)
    average = np.maximum(precision[FIRST_RECALL:] - MIN_PRECISION, 0).mean() / (1 - MIN_PRECISION)
    return float(average), np.interp(RECALLS, found / positives, scores, right=0)


def _matches(found: Sequence[WorldBoxes], truth: Sequence[WorldBoxes], distance_m: float) -> Array:
    """For all boxes end to end, their rows in all labels end to end, or -1."""
    starts = np.cumsum([0, *map(len, truth)])
    rows = [match(f.boxes, f.names, _best_first(f.scores), t.boxes, t.names, distance_m) for f, t in zip(found, truth)]
    return np.concatenate([np.where(some < 0, -1, some + start) for some, start in zip(rows, starts)])


def _error_terms(found: WorldBoxes, truth: WorldBoxes, name: str) -> dict[str, Array]:
    a, b, turns = found.boxes, truth.boxes, 2 if name == "barrier" else 1
    shared = np.minimum(a[:, 3:6], b[:, 3:6]).prod(axis=1)
    values = (
        np.hypot(*(a - b)[:, :2].T),
        1 - shared / (a[:, 3:6].prod(axis=1) + b[:, 3:6].prod(axis=1) - shared),
        np.abs(wrap_angle(turns * (a - b)[:, 6])) / turns,
        np.hypot(*(a - b)[:, 7:].T),
        np.where(truth.attributes == "", np.nan, found.attributes != truth.attributes),
    )
    return dict(zip(ERRORS, values))


def _mean_error(values: Array, scores: Array, score_at_recall: Array) -> float:
    """The running mean of the true detections' errors, averaged over the recalls that are reached."""
    reached = np.flatnonzero(score_at_recall)
    if not len(reached) or reached[-1] < FIRST_RECALL or np.isnan(values).all():
        return 1.0
    running = np.nancumsum(values) / np.maximum(np.cumsum(~np.isnan(values)), 1)
    return float(np.interp(score_at_recall, scores[::-1], running[::-1])[FIRST_RECALL : reached[-1] + 1].mean())


def _benchmark_boxes(data: NuScenes, scan: Scan, found: WorldBoxes) -> tuple[WorldBoxes, WorldBoxes]:
    """Detections and labels within their class's range and outside bicycle racks, and only labels with a return."""
    labels, (attributes, radar), ego = data.labels(scan, world=True), data.attributes(scan), data.ego_pose(scan)[:2, 3]
    racks = labels.boxes[labels.names == "static_object.bicycle_rack"]

    def counted(boxes: WorldBoxes) -> WorldBoxes:
        racked = np.zeros(len(boxes), bool)
        for inside in points_in_boxes(boxes.boxes, racks):
            racked[inside] = True
        near = np.hypot(*(boxes.boxes[:, :2] - ego).T) < [
            CLASS_RANGE_M.get(name, DEFAULT_RANGE_M) for name in boxes.names
        ]
        return boxes[near & ~(racked & np.isin(boxes.names, ("bicycle", "motorcycle")))]

    truth = WorldBoxes(labels.boxes, labels.names, np.ones(len(attributes)), attributes)
    return counted(found), counted(truth[labels.point_counts + radar > 0])


def _scans(data: NuScenes, results: dict[str, WorldBoxes]) -> list[Scan]:
    by_sample = {scene.scans[index].sample: scene.scans[index] for scene, index in data.keyframes}
    if missing := by_sample.keys() - results.keys():
        raise InputError(
            f"the results lack {len(missing)} of the {len(by_sample)} samples; choose their scenes with --scenes"
        )
    return [by_sample[sample] for sample in results if sample in by_sample]


def nuscenes_metrics(data: NuScenes, results: dict[str, WorldBoxes]) -> dict[str, Any]:
    """The keys are those of the devkit's metrics_summary.json."""
    by_sample, true_by_sample = zip(
        *(_benchmark_boxes(data, scan, results[scan.sample]) for scan in _scans(data, results))
    )
    found, truth = WorldBoxes.joined(list(by_sample)), WorldBoxes.joined(list(true_by_sample))
    order = _best_first(found.scores)
    precisions: dict[str, dict[str, float]] = {name: {} for name in NUSCENES_CLASSES}
    errors: dict[str, dict[str, float]] = {}
    for distance in DISTANCES_M:
        matched = _matches(by_sample, true_by_sample, distance)
        for name in NUSCENES_CLASSES:
            rows = order[found.names[order] == name]
            hit = matched[rows] >= 0
            precisions[name][str(distance)], score_at_recall = _curves(
                found.scores[rows], hit, int((truth.names == name).sum())
            )
            if distance == MATCH_DISTANCE_M:
                terms = _error_terms(found[rows[hit]], truth[matched[rows[hit]]], name)
                errors[name] = {
                    term: np.nan
                    if term in UNDEFINED.get(name, ())
                    else _mean_error(values, found.scores[rows[hit]], score_at_recall)
                    for term, values in terms.items()
                }
    by_class = {name: float(np.mean(list(values.values()))) for name, values in precisions.items()}
    mean_ap = float(np.mean(list(by_class.values())))
    mean_errors = {term: float(np.nanmean([values[term] for values in errors.values()])) for term in ERRORS}
    nds = (5 * mean_ap + sum(max(1 - error, 0) for error in mean_errors.values())) / 10
    return {
        "mean_ap": mean_ap,
        "nd_score": nds,
        "tp_errors": mean_errors,
        "mean_dist_aps": by_class,
        "label_aps": precisions,
        "label_tp_errors": errors,
    }


def clear_object_metrics(data: NuScenes, results: dict[str, WorldBoxes]) -> dict[str, Any]:
    """Average precision at 2 m over objects within 50 m that have at least CLEAR_POINTS returns.

    A box on any other labelled object of its class counts neither way.
    """
    scans = _scans(data, results)
    labels, by_sample = [data.labels(scan, world=True) for scan in scans], [results[scan.sample] for scan in scans]
    true_by_sample = [WorldBoxes(some.boxes, some.names, some.point_counts, some.names) for some in labels]
    found, truth, matched = (
        WorldBoxes.joined(by_sample),
        WorldBoxes.joined(true_by_sample),
        _matches(by_sample, true_by_sample, MATCH_DISTANCE_M),
    )

    def near(tables: Sequence[WorldBoxes]) -> Array:
        return np.concatenate(
            [np.hypot(*(t.boxes[:, :2] - data.pose(scan)[:2, 3]).T) < DEFAULT_RANGE_M for t, scan in zip(tables, scans)]
        )

    clear = near(true_by_sample) & (np.concatenate([some.point_counts for some in labels]) >= CLEAR_POINTS)
    counted, order = (
        np.where(matched >= 0, np.append(clear, False)[matched], near(by_sample)),
        _best_first(found.scores),
    )
    instances, classes = np.concatenate([some.instances for some in labels]), {}
    for name in np.intersect1d(truth.names[clear], [*NUSCENES_CLASSES, *np.unique(found.names)]).tolist():
        rows, wanted = order[counted[order] & (found.names[order] == name)], clear & (truth.names == name)
        hit = matched[rows] >= 0
        terms = _error_terms(found[rows[hit]], truth[matched[rows[hit]]], name)
        means = {
            term: float(np.nanmean(terms[term])) if np.isfinite(terms[term]).any() else np.nan
            for term in ("trans_err", "vel_err")
        }
        sizes = {"labels": int(wanted.sum()), "objects": len(np.unique(instances[wanted]))}
        classes[name] = {"ap": _curves(found.scores[rows], hit, sizes["labels"])[0], **means, **sizes}
    return {"classes": classes, "mean_ap": float(np.mean([row["ap"] for row in classes.values()] or np.nan))}
