"""`mcglm evaluate`. The nuScenes devkit and scikit-learn are the references."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from support import cli, run_peer
from synthetic import synthetic

from mcglm_ros.centerpoint.model_file import save_model
from mcglm_ros.evaluation.ranking import auroc, threshold_curves
from mcglm_ros.evaluation.tracking import track
from mcglm_ros.outcomes import FrameRecord, Outcomes

DEVKIT = """
import json, sys
from nuscenes import NuScenes
from nuscenes.eval.common import loaders
from nuscenes.eval.detection.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
data = NuScenes("v1.0-mini", sys.argv[1], verbose=False)
loaders.create_splits_scenes = lambda: {"mini_val": [scene["name"] for scene in data.scene]}
run = DetectionEval(data, config_factory("detection_cvpr_2019"), sys.argv[2], "mini_val", sys.argv[3], verbose=False)
print(json.dumps(run.evaluate()[0].serialize()))
"""


def assert_equal_to_the_devkit(peer, root, results, folder):
    ours = json.loads((folder / "metrics.json").read_text())["nuscenes"]
    theirs = json.loads(run_peer(peer, "-c", DEVKIT, root, results, folder / "devkit").splitlines()[-1])
    for key in ("mean_ap", "nd_score", "tp_errors", "mean_dist_aps"):
        assert ours[key] == pytest.approx(theirs[key], abs=1e-6)
    return ours


def test_a_trained_centerpoints_results_score_as_in_the_devkit(peer, shared, tmp_path):
    root = shared / "nuscenes_val_labels"
    cli("evaluate", root, "--results", root / "centerpoint_results.json", "--output", tmp_path)
    assert assert_equal_to_the_devkit(peer, root, root / "centerpoint_results.json", tmp_path)[
        "mean_ap"
    ] == pytest.approx(0.5451, abs=1e-4)


@pytest.fixture(scope="module")
def report(drives, tmp_path_factory):
    from mcglm_ros.centerpoint.loading import load_model

    folder, other = tmp_path_factory.mktemp("report"), load_model()
    other.shared.weight *= 1.05
    save_model(other, folder / "other.safetensors")
    shutil.copytree(drives, root := folder / "<script>drives")
    cli(
        "evaluate",
        root,
        "--score-threshold",
        0.25,
        "--ensemble",
        folder / "other.safetensors",
        "--ablations",
        1,
        "-k",
        4,
        "--output",
        folder,
    )
    return folder


def test_our_export_scores_as_in_the_devkit(peer, drives, report):
    assert assert_equal_to_the_devkit(peer, drives, report / "results.json", report)["mean_dist_aps"]["car"] > 0.3


def test_the_report_is_one_self_contained_page_with_every_method(report):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((report / "report.html").read_text())
    assert [attributes["src"][:14] for _, attributes in tags if attributes.keys() & {"src", "href"}] == [
        "data:image/png"
    ] * 3
    assert "script" not in dict(tags)
    metrics = json.loads((report / "metrics.json").read_text())
    assert metrics["uncertainty"]["methods"].keys() >= {
        "mcglm",
        "exact",
        "finite-difference",
        "sampling",
        "dropout",
        "ensemble",
        "score alone",
        "constant by class",
    }
    steps = metrics["ablations"]["tables"]["step"]
    assert steps["1e-07, float32"]["sigma_error"] > 2 * steps["1e-07, float64"]["sigma_error"]


def test_auroc_equals_scikit_learns(peer):
    rng = np.random.default_rng(0)
    uncertainty = rng.integers(0, 9, 60)
    accurate = rng.random(60) > uncertainty / 10
    code = f"from sklearn.metrics import roc_auc_score as f; print(f({(~accurate).tolist()}, {uncertainty.tolist()}))"
    assert auroc(uncertainty, accurate) == pytest.approx(float(run_peer(peer, "-c", code)))


def test_the_papers_measures_on_a_case_counted_by_hand():
    curves = threshold_curves(np.arange(8), np.array([1, 1, 1, 0, 1, 0, 0, 0], bool))
    assert [curves[name][9] for name in ("p_accurate_certain", "p_uncertain_inaccurate", "avu")] == [
        3 / 4,
        3 / 4,
        6 / 8,
    ]


def test_the_filter_is_consistent_with_the_true_covariance_and_worse_with_a_constant():
    matched, rng = synthetic(0, 6000)[0], np.random.default_rng(0)
    matched.frames[:], owners = np.repeat(np.arange(20), 300), np.tile(np.arange(300), 20)
    matched.instances[:], states = owners.astype(str), [rng.normal(size=(300, 2, 2))]
    for _ in range(19):
        states.append(
            states[-1] @ [[1, 0], [0.5, 1]]
            + rng.multivariate_normal([0, 0], 0.1 * np.array([[1 / 24, 1 / 8], [1 / 8, 0.5]]), (300, 2))
        )
    matched.truth[:] = 1
    matched.truth[:, [0, 7, 1, 8]] = np.concatenate(states).reshape(-1, 4)
    sigmas = rng.choice([0.05, 0.8], 6000)
    matched.evidence.boxes[:] = matched.truth + sigmas[:, None] * rng.normal(size=(6000, 9))
    outcomes = Outcomes(matched, [FrameRecord("", 0.5 * i, None, np.eye(4)) for i in range(20)], {})
    true, constant = (
        track(outcomes, variances[:, None, None] * np.eye(9))
        for variances in (sigmas**2, np.full(6000, np.mean(sigmas**2)))
    )
    assert (true["nees"], true["acceleration_density"]) == pytest.approx((2, 0.1), rel=0.1)
    assert true["position_error_m"] < 0.7 * constant["position_error_m"]
