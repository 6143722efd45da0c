"""`mcglm fit`, and the files that it writes."""

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import cli, cli_error, frames_of, on_two_ranks

from mcglm_ros import Detector, InputError
from mcglm_ros.data.nuscenes import NuScenes
from mcglm_ros.factor_file import load_factors, save_factors
from mcglm_ros.fitting import FitSettings, Resume, fit_factors
from mcglm_ros.pipeline import BUNDLED_FACTORS, BUNDLED_MODEL


def assert_same_factors(ours, theirs):
    assert (ours.boxes, ours.layers.keys()) == (theirs.boxes, theirs.layers.keys())
    assert ours.prior_precision == pytest.approx(theirs.prior_precision, rel=1e-4)
    for name, layer in ours.layers.items():
        for mine, other in ((layer.a, theirs.layers[name].a), (layer.g, theirs.layers[name].g)):
            torch.testing.assert_close(mine, other, rtol=0, atol=1e-5 * float(other.abs().max()))


def test_two_ranks_give_the_same_factors_as_one(detector, drives, tmp_path):
    options = [drives, "--sweeps", 1, "--fraction", 0.4, "--layers", "neck", "--device", "cpu", "--output"]
    cli("fit", *options, tmp_path / "one")
    on_two_ranks("fit", *options, tmp_path / "two")
    assert_same_factors(*(load_factors(tmp_path / name, detector.model) for name in ("one", "two")))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]


def test_an_interrupted_fit_resumes_where_it_stopped(detector, drives, tmp_path):
    frames, resume = list(NuScenes(drives))[:4], Resume(tmp_path / "partial", "job")

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_factors(detector.model, [*frames[:2], interrupt, frames[3]], FitSettings(), resume=resume)
    with pytest.raises(InputError, match="other inputs or settings"):
        fit_factors(detector.model, frames, FitSettings(score_threshold=0.5), resume=resume)
    resumed = fit_factors(detector.model, [None, None, *frames[2:]], FitSettings(), resume=resume)
    assert_same_factors(resumed, fit_factors(detector.model, frames, FitSettings()))


def test_a_fraction_is_scaled_to_the_whole(detector, cloud):
    whole, part = (
        fit_factors(detector.model, frames_of(*[cloud] * 4), FitSettings(fraction=fraction)) for fraction in (1, 0.25)
    )
    assert part.frames == 1
    torch.testing.assert_close(part.layers["shared"].g, whole.layers["shared"].g)


def test_a_failed_fit_leaves_the_old_file(bag, tmp_path):
    (tmp_path / "factors").write_text("old")
    assert "no box scored above 1.0" in cli_error(
        "fit", bag, "--fraction", 0.05, "--score-threshold", 1, "--output", tmp_path / "factors"
    )
    assert (tmp_path / "factors").read_text() == "old"
    assert "boxes in 2 frames" in cli("fit", bag, "--fraction", 0.05, "--output", tmp_path / "factors")


def test_the_factor_file_keeps_everything(detector, cloud, tmp_path):
    save_factors(detector.factors, tmp_path / "copy")
    copy = Detector.load(factors=tmp_path / "copy", device="cpu", score_threshold=0.3)
    assert copy(cloud).covariances.tobytes() == detector(cloud).covariances.tobytes()
    assert BUNDLED_MODEL.stat().st_size + BUNDLED_FACTORS.stat().st_size <= 10_000_000


def test_files_that_do_not_belong_are_refused(tiny, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(BUNDLED_FACTORS.read_bytes()[:-5])
    (tmp_path / "flipped").write_bytes(BUNDLED_FACTORS.read_bytes()[:-5] + b"12345")
    with safe_open(BUNDLED_FACTORS, "pt") as file:
        header = file.metadata()["mcglm"]
    save_file(
        load_file(BUNDLED_FACTORS),
        tmp_path / "newer",
        {"mcglm": header.replace('"format_version": 1', '"format_version": 99')},
    )
    for model, factors, message in [
        (None, tmp_path / "cut.safetensors", "not a whole factor file"),
        (tmp_path / "cut.safetensors", None, "not a whole model file"),
        (None, tmp_path / "flipped", "is corrupt"),
        (None, tmp_path / "newer", "format version 99"),
        (None, BUNDLED_MODEL, "is a model file; a factor file is needed"),
    ]:
        with pytest.raises(InputError, match=message):
            Detector.load(model, factors)
    with pytest.raises(InputError, match="fitted for other weights"):
        load_factors(BUNDLED_FACTORS, tiny)
