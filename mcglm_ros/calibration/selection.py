"""`mcglm calibrate`: fitting each kind of recalibration, and keeping the ones that win on held-out drives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor

from mcglm_ros.calibration.calibration import LEVELS, Calibration
from mcglm_ros.calibration.isotonic import fit_quantiles, fit_score_map, miscalibration_area
from mcglm_ros.calibration.matched import Matched
from mcglm_ros.calibration.residuals import robust_nll, standardised
from mcglm_ros.calibration.temperature import fit_temperatures
from mcglm_ros.calibration.variance_head import head_inputs, train_head
from mcglm_ros.choices import RECALIBRATIONS
from mcglm_ros.errors import InputError
from mcglm_ros.geometry import Array, in_box_axes

FOLDS = 4
MIN_MATCHES = 40
Tensors = dict[str, Tensor]


def _folds(matched: Matched) -> Array:
    """Whole drives, balanced by size. With too few drives, stretches of time are the next best thing."""
    drives, index, sizes = np.unique(matched.drives, return_inverse=True, return_counts=True)
    if len(drives) < FOLDS:
        return np.arange(len(matched)) * FOLDS // len(matched)
    fold_of, loads = np.zeros(len(drives), int), np.zeros(FOLDS)
    for drive in np.argsort(-sizes, kind="stable"):
        fold_of[drive] = loads.argmin()
        loads[fold_of[drive]] += sizes[drive]
    return fold_of[index]


def _held_out(folds: Array, predict: Callable[[Array, Array], Array]) -> Array:
    """Each row's result from `predict(training rows, held-out rows)` for its fold."""
    rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    results = [predict(np.setdiff1d(np.arange(len(folds)), held), held) for held in rows]
    return np.concatenate(results)[np.argsort(np.concatenate(rows))]


def _wins_every_fold(folds: Array, loss: Callable[[Array], float], mapped: Array, plain: Array) -> bool:
    """A win on all rows together could come from one long drive, and say nothing of the next."""
    return all(loss(mapped[folds == fold]) < loss(plain[folds == fold]) for fold in np.unique(folds))


class _Fitter:
    """Works on the true detections. `extra` ones train the variance head and nothing else."""

    def __init__(self, hits: Matched, epistemic: Array, extra: Matched | None, classes: tuple[str, ...]) -> None:
        self.hits, self.epistemic, self.extra, self.classes = hits, epistemic, extra, classes
        self.errors, self.folds = hits.errors(), _folds(hits)
        self._epistemic_variances = np.einsum("nii->ni", in_box_axes(hits.evidence.boxes, epistemic))

    def calibration(self, tensors: Tensors) -> Calibration:
        return Calibration(tensors, {"classes": self.classes})

    def head(self, rows: Array) -> Tensors:
        data = Matched.joined([self.hits[rows], self.extra]) if self.extra else self.hits[rows]
        errors = torch.from_numpy(data.errors() / Calibration().aleatoric_sigmas(data.evidence)).float()
        weights = train_head(head_inputs(data.evidence, len(self.classes)), errors.nan_to_num(), errors.isfinite())
        return {f"head.{name}": tensor for name, tensor in weights.items()}

    def temperatures(self, rows: Array, sigmas: Array) -> Tensors:
        variances = np.stack([self._epistemic_variances, sigmas**2], axis=1)[rows]
        hits = self.hits[rows]
        return {
            "temperatures": fit_temperatures(
                variances, self.errors[rows], hits.evidence.labels, hits.instances, len(self.classes)
            )
        }

    def held_out_sigmas(self, with_head: bool) -> Array:
        if not with_head:
            return Calibration().aleatoric_sigmas(self.hits.evidence)
        return _held_out(
            self.folds, lambda rows, held: self.calibration(self.head(rows)).aleatoric_sigmas(self.hits.evidence[held])
        )

    def held_out_covariances(self, sigmas: Array, with_temperature: bool) -> Array:
        def predict(rows: Array, held: Array) -> Array:
            calibration = self.calibration(self.temperatures(rows, sigmas) if with_temperature else {})
            return calibration.covariance(self.hits.evidence[held], self.epistemic[held], sigmas[held])

        return _held_out(self.folds, predict)

    def nll(self, covariances: Array) -> float:
        variances = np.einsum("nii->ni", in_box_axes(self.hits.evidence.boxes, covariances)).copy()
        return float(robust_nll(torch.from_numpy(self.errors), torch.from_numpy(variances)).nanmean())

    def quantiles(self, covariances: Array) -> Tensors:
        """The isotonic maps, each only if it beats the Gaussian on held-out drives."""
        z, radii = standardised(self.hits.evidence.boxes, self.errors, covariances)

        def best(values: Array, gaussian_cdf: Array, gaussian: Array, centred: bool) -> Array:
            known = np.isfinite(values)
            if known.sum() < MIN_MATCHES or len(np.unique(self.folds[known])) < 2:
                return gaussian
            values, folds = values[known], self.folds[known]
            cdf = _held_out(folds, lambda rows, held: np.interp(values[held], fit_quantiles(values[rows]), LEVELS))
            wins = _wins_every_fold(folds, partial(miscalibration_area, centred=centred), cdf, gaussian_cdf[known])
            return fit_quantiles(values) if wins else gaussian

        plain = Calibration()
        marginals = np.stack([best(column, ndtr(column), plain.error_quantile(0, LEVELS), True) for column in z.T])
        radius = best(radii, -np.expm1(-(radii**2) / 2), plain.ellipse_radius(LEVELS), False)
        return {"error_quantiles": torch.from_numpy(marginals), "radius_quantiles": torch.from_numpy(radius)}


def _score_map(matched: Matched) -> Tensors:
    """Classes that are never found true may just be unlabelled in this data, so they have no say."""
    matched = matched[np.isin(matched.evidence.labels, matched.evidence.labels[matched.hit])]
    scores, hit, folds = matched.evidence.scores, matched.hit, _folds(matched)
    mapped = _held_out(folds, lambda rows, held: np.interp(scores[held], *fit_score_map(scores[rows], hit[rows])))
    better = _wins_every_fold(folds, np.mean, (mapped - hit) ** 2, (scores - hit) ** 2)
    return {"score_map": torch.from_numpy(fit_score_map(scores, hit))} if better else {}


def calibrate(
    matched: Matched, epistemic: Array, classes: tuple[str, ...], method: str = "auto", extra: Matched | None = None
) -> Calibration:
    """Temperatures and isotonic maps are fitted to held-out predictions of the head, which are not optimistic."""
    if (count := int(matched.hit.sum())) < MIN_MATCHES:
        raise InputError(f"only {count} boxes matched a label; calibration needs at least {MIN_MATCHES}")
    fitter = _Fitter(
        matched[matched.hit], epistemic[matched.hit].astype(float), extra[extra.hit] if extra else None, classes
    )
    candidates = RECALIBRATIONS if method == "auto" else (method,)
    sigmas = {with_head: fitter.held_out_sigmas(with_head) for with_head in {"head" in name for name in candidates}}
    covariances = {
        name: fitter.held_out_covariances(sigmas["head" in name], "temperature" in name) for name in candidates
    }
    losses = {name: fitter.nll(covariance) for name, covariance in covariances.items()}
    winner, everything = min(losses, key=losses.__getitem__), np.arange(count)

    tensors = fitter.quantiles(covariances[winner]) | _score_map(matched)
    if "head" in winner:
        tensors |= fitter.head(everything)
    if "temperature" in winner:
        tensors |= fitter.temperatures(everything, sigmas["head" in winner])
    report: dict[str, Any] = {"method": winner, "classes": classes, "held_out_nll": losses, "matched_boxes": count}
    return Calibration(tensors, report | {"drives": np.unique(matched.drives).tolist()})
