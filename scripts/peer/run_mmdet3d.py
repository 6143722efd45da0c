"""Runs mmdetection3d's own CenterPoint with seeded weights: the reference for tests and benchmarks.

Run it with the Python that scripts/setup/peer prints. It writes checkpoint.pth, as mmengine's runner would, and
boxes.npz into the output folder. With --serve it then times one pass for each score threshold on standard input.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import mmdet3d
import numpy as np
import torch
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
from mmengine import Config, MessageHub, init_default_scope
from mmengine.runner import save_checkpoint
from torch import nn

CONFIGS = Path(mmdet3d.__file__).parent / ".mim/configs/centerpoint"


def batch(model: Any, points: torch.Tensor) -> dict[str, Any]:
    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    return dict(model.data_preprocessor({"inputs": {"points": [points.clone()]}, "data_samples": [sample]}, False))


def head_outputs(model: Any, points: torch.Tensor) -> Any:
    return model.pts_bbox_head(model.extract_feat(batch(model, points)["inputs"], [{}])[1])


def seeded_model(config: Config, points: torch.Tensor) -> Any:
    """Untrained weights give flat maps, so the BatchNorm statistics come from the cloud."""
    torch.manual_seed(0)
    model = MODELS.build(config.model).eval()
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)):
        norm.train()
        norm.momentum = 1.0
        norm.weight.uniform_(0.6, 1.4)
        norm.bias.normal_(0, 0.2)
    outputs = head_outputs(model, points)
    for task, (maps,) in zip(model.pts_bbox_head.task_heads, outputs):
        # Scale each last conv to plausible outputs, and let 150 cells a task pass the usual threshold of 0.1.
        for name, values in maps.items():
            last, scale = (
                getattr(task, name)[-1],
                (1.0 if name == "heatmap" else 0.3) / values.flatten().abs().topk(500).values.mean(),
            )
            last.weight *= scale
            last.bias *= scale
            if name == "heatmap":
                last.bias += np.log(0.1 / 0.9) - (scale * values).flatten().topk(151).values[-2:].mean()
    return model.eval()


def predict(model: Any, points: torch.Tensor) -> Any:
    return model(**batch(model, points), mode="predict")[0].pred_instances_3d


def export_autoware(model: Any, inputs: int, folder: Path) -> None:
    """The two graphs, with the names and opset of Autoware's exporter."""
    names = ["heatmap", "reg", "height", "dim", "rot", "vel"]

    class Dense(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
            maps = model.pts_bbox_head(model.pts_neck(model.pts_backbone(x)))[0][0]
            return tuple(maps[name] for name in names)

    encoder, channels = nn.Sequential(*model.pts_voxel_encoder.pfn_layers), model.pts_middle_encoder.in_channels
    for graph, example, file, source, outputs, axes in (
        (encoder, torch.rand(4, 32, inputs), "pts_voxel_encoder", "input_features", ["pillar_features"], [0, 1]),
        (Dense(), torch.rand(1, channels, 32, 32), "pts_backbone_neck_head", "spatial_features", names, [0, 2, 3]),
    ):
        options = {
            "input_names": [source],
            "output_names": outputs,
            "dynamic_axes": {source: axes},
            "opset_version": 11,
        }
        torch.onnx.export(graph.eval(), (example,), str(folder / f"{file}.onnx"), **options)  # type: ignore[arg-type]


def serve(model: Any, points: torch.Tensor) -> None:
    ends: dict[str, float] = {}
    for stage, module in (("encoder", model.pts_middle_encoder), ("backbone", model.pts_neck)):
        module.register_forward_hook(lambda *_, stage=stage: ends.update({stage: time.perf_counter()}))
    print("ready", flush=True)
    for line in sys.stdin:
        model.pts_bbox_head.bbox_coder.score_threshold = float(line)
        start = time.perf_counter()
        count = len(predict(model, points))
        marks = 1e3 * np.array([start, ends["encoder"], ends["backbone"], time.perf_counter()])
        stages = {"total": marks[-1] - marks[0], **dict(zip(("encoder", "backbone", "head"), np.diff(marks)))}
        print(json.dumps({"ms": stages, "boxes": count, "threads": torch.get_num_threads()}), flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("config", help="a config file, or the name of one of mmdetection3d's own")
    parser.add_argument("cloud", type=Path, help="a .npy file of x, y, z, intensity and lag")
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--onnx", action="store_true", help="export an Autoware bundle's graphs instead of finding boxes"
    )
    parser.add_argument("--serve", action="store_true")
    args = parser.parse_args()
    init_default_scope("mmdet3d")
    config = Config.fromfile(CONFIGS / args.config)
    points = torch.from_numpy(np.load(args.cloud).astype(np.float32))
    if config.model.pts_voxel_encoder.get("in_channels") == 4:
        points = points[:, [0, 1, 2, 4]]
    model = seeded_model(config, points)

    hub = MessageHub.get_instance("seeded")
    hub.update_scalar("train/loss", 1.0)
    meta = {
        "cfg": config.pretty_text,
        "mmengine_version": "0",
        "seed": np.int64(0),
        "dataset_meta": {"palette": np.eye(3)},
    }
    save_checkpoint(
        {"meta": meta, "state_dict": model.state_dict(), "message_hub": hub.state_dict()},
        str(args.output / "checkpoint.pth"),
    )
    if args.onnx:
        export_autoware(model, model.pts_voxel_encoder.in_channels, args.output)
        return
    found = predict(model, points)
    boxes = torch.cat([found.bboxes_3d.gravity_center, found.bboxes_3d.tensor[:, 3:]], dim=1)
    np.savez(
        args.output / "boxes.npz", boxes=boxes.numpy(), scores=found.scores_3d.numpy(), labels=found.labels_3d.numpy()
    )

    if args.serve:
        serve(model, points)


if __name__ == "__main__":
    main()
