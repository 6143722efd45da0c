"""Checkpoints and configs that are wrong, incomplete or hostile."""

import numpy as np
import pytest
import torch
from checkpoints import saved, state_of

from mcglm_ros import InputError
from mcglm_ros.centerpoint.importers.checkpoint import read_checkpoint
from mcglm_ros.centerpoint.importers.python_config import parse_config
from mcglm_ros.centerpoint.importers.settings import UNKNOWN
from mcglm_ros.centerpoint.loading import load_model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("pts_neck.deblocks.1.1.running_var"), "no tensor pts_neck.deblocks.1.1.running_var"),
        (
            lambda s: s.update({"pts_bbox_head.task_heads.0.iou.1.weight": torch.ones(1)}),
            "not CenterPoint's, such as .*iou",
        ),
        (
            lambda s: s.update({"pts_bbox_head.task_heads.0.feature_adapt_cls.conv_offset.bias": torch.ones(1)}),
            "deformable",
        ),
        (lambda s: s["pts_backbone.blocks.0.0.weight"].fill_(np.nan), "NaN"),
        (lambda s: s.clear(), "no CenterPoint head"),
    ],
)
def test_wrong_tensors_are_named(reference, custom, tmp_path, change, message):
    change(state := state_of(reference(custom)))
    with pytest.raises(InputError, match=message):
        load_model(saved(tmp_path / "changed.pth", state), custom)


def test_a_config_is_found_beside_the_checkpoint_or_asked_for(reference, custom, tmp_path):
    file = saved(tmp_path / "epoch_20.pth", {f"module.{name}": t for name, t in state_of(reference(custom)).items()})
    with pytest.raises(InputError, match="holds no config; set `model_config`"):
        load_model(file)
    (tmp_path / "mine.py").write_bytes(b"\xef\xbb\xbf" + custom.read_bytes().replace(b"\n", b"\r\n"))
    assert load_model(file).config == load_model(reference(custom) / "checkpoint.pth").config


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return exec, (f"open({str(self.path)!r}, 'w')",)


@pytest.mark.parametrize("legacy", [False, True])
def test_loading_runs_no_code(tmp_path, legacy):
    mark = tmp_path / "ran"
    checkpoint = read_checkpoint(saved(tmp_path / "c.pth", {"w": torch.ones(2)}, legacy=legacy, extra=Touch(mark)))
    assert checkpoint["state_dict"]["w"].tolist() == [1, 1]
    config = parse_config(
        f"import os\nx = open({str(mark)!r}, 'w')\ny = [0] * 10**9\nz = dict(a=2 * 3)\nw = [1]\nw.append(2)"
    )
    assert config == {"x": UNKNOWN, "y": UNKNOWN, "z": {"a": 6}, "w": UNKNOWN}
    assert not mark.exists()


def test_the_format_from_before_pytorch_1_6_opens_whole(tmp_path):
    base, kinds = torch.arange(24.0).view(4, 6), (torch.half, torch.double, torch.long, torch.bool)
    state = {f"{kind} {i}": (base + i).to(kind) for kind in kinds for i in range(70)}  # past a memo of 256 entries
    state |= {"base": base, "view": base.T[1:], "scalar": torch.tensor(3), "empty": torch.zeros(0)}
    found = read_checkpoint(saved(tmp_path / "c.pth", state, legacy=True, meta={"best": np.float64(0.5), "set": {1}}))
    torch.testing.assert_close(found["state_dict"], state, rtol=0, atol=0)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_truncated_checkpoint_gets_one_line(tmp_path, legacy):
    file = saved(tmp_path / "c.pth", {"w": torch.ones(2000)}, legacy=legacy)
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"^[^\n]*c.pth: not a whole[^\n]*$"):
        load_model(file)
