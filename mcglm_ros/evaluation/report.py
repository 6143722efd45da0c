"""The evaluation as JSON, and as one self-contained HTML page."""

import base64
import io
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mcglm_ros.storage import replacing

STYLE = """
body{font:15px/1.5 system-ui,sans-serif;max-width:1150px;margin:2em auto;padding:0 1em;color:#222;background:#fff}
table{border-collapse:collapse;margin:1em 0;font-size:14px}
td,th{border-bottom:1px solid #ddd;padding:3px 10px;text-align:right}
td:first-child,th:first-child{text-align:left}
img{max-width:100%}
.warning{background:#fee;padding:.6em}
"""
TITLES = {
    "ap": "AP",
    "auroc": "AUROC",
    "auroc_with_false_boxes": "AUROC, with false boxes",
    "p_accurate_certain": "P(A|C)",
    "p_uncertain_inaccurate": "P(U|I)",
    "avu": "AvU",
    "position_nll": "position NLL",
    "box_nll": "box NLL",
    "coverage_90": "90% coverage",
    "nees": "NEES",
    "iou": "IoU",
}
DEFINITIONS = """
A box is true if a free label of its class lies within 2 m. It is accurate (A) by distance if its centre is within
0.5 m of that label's, and by IoU if their 3D IoU is at least 0.5; otherwise it is inaccurate (I). Its uncertainty
is the root of var(x) + var(y), and it is certain (C) at or below a threshold and uncertain (U) above. AvU is the
share of boxes that are accurate and certain, or inaccurate and uncertain. Tables give P(A|C), P(U|I) and AvU by
IoU, over all boxes, at the median uncertainty. AUROC is the chance that a true box more than 0.5 m off is more
uncertain than one that is not. NLL is Gaussian, in nats, over x and y or over the first seven values, with heading
errors taken modulo 180 degrees. The constant is fitted to these very boxes, which favours it. Brackets are 95%
intervals from resampling whole drives.
"""


def plain(value: Any) -> Any:
    """JSON's own types only; NaN becomes null."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _title(key: str) -> str:
    return TITLES.get(
        key, key.replace("_ms", " (ms)").replace("_m", " (m)") if key.endswith(("_ms", "_m")) else key
    ).replace("_", " ")


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        low, high = value["interval"]
        return _cell(value["value"]) + ("" if low is None else f" [{_cell(low)}, {_cell(high)}]")
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else escape(str(value))


def _table(rows: dict[str, dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = ["<th></th>" + "".join(f"<th>{escape(_title(column))}</th>" for column in columns)]
    lines += [
        f"<td>{escape(name)}</td>" + "".join(f"<td>{_cell(row.get(c))}</td>" for c in columns)
        for name, row in rows.items()
    ]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _plots(
    panels: dict[str, dict[str, tuple[Any, Any]]], x_label: str = "", y_label: str = "", diagonal: bool = False
) -> str:
    figure = Figure(figsize=(3.9 * min(len(panels), 3), 3.3 * math.ceil(len(panels) / 3)), layout="constrained")
    for index, (title, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(math.ceil(len(panels) / 3), min(len(panels), 3), index + 1)
        if diagonal:
            axes.plot([0, 1], [0, 1], color="0.7", linestyle=":")
        for name, (x, y) in lines.items():
            axes.plot(np.array(x, float), np.array(y, float), label=name)
        axes.set(title=title if x_label else "", xlabel=x_label or title, ylabel=y_label)
        axes.grid(alpha=0.3)
        if index == 0:
            axes.legend(fontsize=7)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(", ".join(panels))}" src="data:image/png;base64,{data}">'


def _accuracy(metrics: dict[str, Any]) -> Iterator[str]:
    scores = metrics["nuscenes"]
    yield (
        f"<h2>Accuracy</h2><p>nuScenes mAP {scores['mean_ap']:.4f}, "
        f"NDS {scores['nd_score']:.4f}. A class with no labels scores zero.</p>"
    )
    yield _table({name: {"ap": ap} | scores["label_tp_errors"][name] for name, ap in scores["mean_dist_aps"].items()})
    yield "<p>Average precision at 2 m, over objects within 50 m that have at least 10 points:</p>"
    yield _table(metrics["clear_objects"]["classes"])


def _uncertainty(found: dict[str, Any]) -> Iterator[str]:
    yield (
        f"<h2>Methods</h2><p>{found['boxes']} boxes, of which {found['matched_boxes']} are true, "
        f"from {found['drives']} drives. "
        f"The covariance is {escape(found['calibration'])}. {found['heading_flips']:.1%} of headings are flipped. "
        f"Detection takes {found['detection_ms']:.0f} ms a frame; each method's time comes on top.</p>"
    )
    if reused := found["drives_used_in_calibration"]:
        yield (
            f"<p class='warning'>These drives were used in calibration, "
            f"so the figures flatter it: {escape(', '.join(reused))}</p>"
        )
    yield f"<p>{DEFINITIONS}</p>{_table(found['methods'])}"
    yield _table({name: {"auroc": value} for name, value in found["auroc"].items()})
    yield f"<p>The epistemic part alone:</p>{_table(found['epistemic_alone'])}"
    measures = "p_accurate_certain", "p_uncertain_inaccurate", "avu"
    panels = {
        f"{_title(measure)} by {_title(by)}": {
            name: (curve["certain_share"], curve[measure]) for name, curve in curves.items()
        }
        for by, curves in found["curves"].items()
        for measure in measures
    }
    yield _plots(panels, "threshold, as the share of boxes called certain")

    stages = found["reliability"]
    panels = {
        group: {name: (found["confidences"], stage["curves"][group]) for name, stage in stages.items()}
        for group in stages["after"]["curves"]
    }
    panels["score"] = {name: (stage["stated"], stage["observed"]) for name, stage in found["scores"].items()}
    yield "<h2>Calibration</h2>" + _plots(panels, "stated probability", "observed", diagonal=True)
    yield "<p>Miscalibration area: the mean gap between the stated and the observed coverage of central intervals.</p>"
    yield _table({name: stage["miscalibration_area"] for name, stage in stages.items()})
    yield "<p>Coverage of the ground ellipse, by stated confidence:</p>"
    yield _table(
        {name: stage["ellipse_coverage"] | {"position_nll": stage["position_nll"]} for name, stage in stages.items()}
    )
    yield _table({f"score, {name}": {"ECE": stage["ece"]} for name, stage in found["scores"].items()})
    panels = {
        by: {name: (rows["x"], values) for name, values in rows.items() if name != "x"}
        for by, rows in found["sigma_by"].items()
    }
    yield _plots(panels, y_label="root mean square (m)")
    yield (
        "<h2>In a Kalman filter</h2><p>Constant velocity, "
        "each with its best process noise, and with or without the measured velocity. "
        "A consistent filter has a NEES of 2.</p>"
    )
    yield _table(found["kalman_filter"]) if found["kalman_filter"] else "<p>No object was found in three frames.</p>"


def write_report(metrics: dict[str, Any], folder: Path) -> None:
    metrics = plain(metrics)
    parts = [f"<h1>Evaluation on {escape(metrics['data'])}</h1>", *_accuracy(metrics)]
    if "uncertainty" in metrics:
        parts += _uncertainty(metrics["uncertainty"])
    if "ablations" in metrics:
        parts.append(
            f"<h2>Ablations</h2><p>The epistemic part alone, on {metrics['ablations']['frames']} frames. "
            f"Sigma error is the median relative error against exact.</p>"
        )
        parts += [f"<h3>{escape(title)}</h3>{_table(rows)}" for title, rows in metrics["ablations"]["tables"].items()]
    page = (
        f"<!doctype html><html lang='en'><meta charset='utf-8'><title>mcglm "
        f"evaluation</title><style>{STYLE}</style>{''.join(parts)}</html>"
    )
    for name, text in (("metrics.json", json.dumps(metrics, indent=1)), ("report.html", page)):
        with replacing(folder / name) as scratch:
            scratch.write_text(text, "utf-8")
