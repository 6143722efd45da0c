"""A bird's-eye picture of a cloud with its boxes and confidence ellipses."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Polygon

from mcglm_ros.detections import Detections
from mcglm_ros.geometry import Array, ellipse_axes, footprints
from mcglm_ros.palette import class_colour
from mcglm_ros.storage import replacing


def _draw(axes: Axes, points: Array, found: Detections, radius: float, centre: Array, reach: float) -> None:
    axes.scatter(points[:, 0], points[:, 1], s=12 / reach, c=points[:, 2], cmap="gray", vmin=-4, vmax=1, linewidths=0)
    sigmas, angles = ellipse_axes(found.covariances)
    for label, score, box, corners, sigma, angle in zip(
        found.labels, found.scores, found.boxes, footprints(found.boxes), sigmas, angles
    ):
        colour = class_colour(label)
        axes.add_patch(Polygon(corners, fill=False, edgecolor=colour, linewidth=1.1))
        axes.plot(*np.stack([box[:2], (corners[0] + corners[3]) / 2]).T, color=colour, linewidth=0.7)
        axes.add_patch(
            Ellipse(box[:2], *(2 * radius * sigma), angle=np.degrees(angle), facecolor="#ff4060", alpha=0.75, zorder=3)
        )
        if reach < 20:
            axes.text(
                box[0],
                corners[:, 1].max() + 0.2,
                f"{label} {score:.2f}",
                color=colour,
                fontsize=7,
                ha="center",
                clip_on=True,
                parse_math=False,
            )
    axes.set(
        xlim=centre[0] + [-reach, reach],
        ylim=centre[1] + [-reach, reach],
        aspect=1,
        facecolor="#101318",
        xlabel="x (m)",
        ylabel="y (m)",
    )


def save_picture(points: Array, found: Detections, radius: float, path: Path, title: str) -> None:
    """The whole scene, and a close view of its most crowded part. `radius` is the ellipses' Mahalanobis radius."""
    figure = Figure(figsize=(12, 6.3), layout="constrained")
    centres = found.boxes[:, :2] if len(found) else np.zeros((1, 2))
    neighbours = np.abs(centres[:, None] - centres).max(axis=2) < 10
    crowded = centres[neighbours[neighbours.sum(axis=1).argmax()]].mean(axis=0)
    for index, (centre, reach) in enumerate(((np.zeros(2), 45), (crowded, 13))):
        _draw(figure.add_subplot(1, 2, index + 1), points, found, radius, centre, reach)
    figure.suptitle(title, parse_math=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
