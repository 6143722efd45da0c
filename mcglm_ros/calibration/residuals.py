"""Matching boxes to labels, and their errors."""

import numpy as np
import torch
from torch import Tensor

from mcglm_ros.geometry import Array, box_axes, in_box_axes, wrap_angle

MATCH_DISTANCE_M = 2.0
# By dimension. A moving object taken to be at rest is a gross error too, but one that a filter must allow for.
OUTLIER_SIGMAS = (4.0,) * 7 + (15.0,) * 2


def match(
    boxes: Array, names: Array, order: Array, truth: Array, true_names: Array, distance_m: float = MATCH_DISTANCE_M
) -> Array:
    """Each box's label, or -1. As in nuScenes, boxes take in `order` the nearest free label of their class."""
    matched = np.full(len(boxes), -1)
    if len(truth):
        distances = np.hypot(boxes[:, None, 0] - truth[:, 0], boxes[:, None, 1] - truth[:, 1])
        distances[names[:, None] != true_names] = np.inf
        for index in order[distances.min(axis=1)[order] < distance_m]:
            nearest = distances[index].argmin()
            if distances[index, nearest] < distance_m:
                matched[index], distances[:, nearest] = nearest, np.inf
    return matched


def box_errors(boxes: Array, truth: Array) -> Array:
    """truth - box, [n, 9]. The heading's is that of the box's axis: a flip by 180 degrees is counted apart."""
    errors = truth - boxes
    errors[:, 6] = wrap_angle(2 * errors[:, 6]) / 2
    return errors


def errors_in_box_axes(boxes: Array, truth: Array) -> Array:
    errors = box_errors(boxes, truth)
    turned = (np.nan_to_num(errors)[:, None] @ box_axes(boxes))[:, 0]
    return np.where(np.isnan(errors), np.nan, turned)


def squared_distances(errors: Array, covariances: Array) -> Array:
    """Squared Mahalanobis distances [n]."""
    return np.asarray((errors * np.linalg.solve(covariances, errors[..., None])[..., 0]).sum(axis=1))


def standardised(boxes: Array, errors: Array, covariances: Array) -> tuple[Array, Array]:
    """For errors in the box's axes: error / sigma [n, 9], and the Mahalanobis radius of the ground position [n]."""
    turned = in_box_axes(boxes, covariances)
    return errors / np.sqrt(np.einsum("nii->ni", turned)), np.sqrt(squared_distances(errors[:, :2], turned[:, :2, :2]))


def robust_nll(errors: Tensor, variance: Tensor) -> Tensor:
    """The Gaussian NLL, less its constant, except that past OUTLIER_SIGMAS it grows with the log of the error.

    One gross error then pulls on the variance no harder than an error at that limit.
    """
    z2, limit = errors.square() / variance, errors.new_tensor(OUTLIER_SIGMAS[: errors.shape[-1]]).square()
    return (torch.where(z2 <= limit, z2, limit * (1 + (z2.clamp(min=limit) / limit).log())) + variance.log()) / 2
