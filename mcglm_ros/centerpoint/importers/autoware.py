"""Autoware's ONNX bundle: a folder with two graphs and ml_package.param.yaml."""

from pathlib import Path

from mcglm_ros.centerpoint.importers.onnx_graph import Conv, Graph
from mcglm_ros.centerpoint.importers.parts import BRANCHES, POINT_FEATURES, Conventions, Parts, Unit, assemble
from mcglm_ros.centerpoint.importers.settings import Settings, read_yaml
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.downloads import AUTOWARE_FILES
from mcglm_ros.errors import InputError

MANIFEST, ENCODER, HEAD = AUTOWARE_FILES
_OUTPUTS = dict(zip(("heat", *BRANCHES), zip(("heatmap", "reg", "height", "dim", "rot", "vel"), (None, 2, 1, 3, 2, 2))))


def _head(graph: Graph, velocity: bool) -> tuple[dict[str, tuple[Unit, Unit]], Conv]:
    branches, sources = {}, set()
    for ours, (theirs, channels) in _OUTPUTS.items():
        if ours != "velocity" or velocity:
            last = graph.conv(theirs, relu=False)
            hidden = graph.conv(last.source)
            branches[ours] = hidden.unit, (last.unit[0][:channels], last.unit[1][:channels])  # any variances come after
            sources.add(hidden.source)
    if len(sources) != 1:
        raise InputError(f"{graph.name}: the head's branches do not read one shared conv")
    return branches, graph.conv(sources.pop())


def import_autoware(folder: Path) -> CenterPoint:
    package = Settings(read_yaml(folder / MANIFEST)).section("/**.ros__parameters")
    params, graph = package.section("model_params"), Graph(folder / package("head_onnx_path", HEAD))
    branches, shared = _head(graph, params("has_twist", True))
    neck = [graph.conv(value) for value in graph.producer(shared.source, "Concat").input]
    blocks = []
    for start, end in zip([graph.inputs[0], *(conv.source for conv in neck)], neck):
        block = [graph.conv(end.source)]
        while block[0].source != start:
            block.insert(0, graph.conv(block[0].source))
        blocks.append(block)

    pillar = Graph(folder / package("encoder_onnx_path", ENCODER)).pillar_layers()
    params.require("encoder_in_feature_size", pillar[0][0].shape[1], default=pillar[0][0].shape[1])
    features = POINT_FEATURES if params.require("point_feature_size", 4, 5, default=4) == 5 else ("x", "y", "z", "lag")
    classes = tuple(name.lower() for name in params("class_names"))
    thresholds = params("detection_score_thresholds.min_confidence_scores", {"any": [0.35]})
    network = assemble(
        Parts(
            pillar,
            [],
            [[conv.unit for conv in block] for block in blocks],
            [conv.unit for conv in neck],
            shared.unit,
            [branches],
        ),
        Conventions(features, old_boxes=True),
        tasks=(classes,),
        sweeps=2,
        sensor_height_m=0.0,  # it works in base_link
        forward_yaw=0.0,
        point_range=params("point_cloud_range"),
        voxel_size=params("voxel_size"),
        max_points=32,
        max_cells=params("max_voxel_size"),
        block_strides=tuple(round(1 / block[0].scale) for block in blocks),
        neck_scales=tuple(conv.scale for conv in neck),
        score_threshold=min(min(by_range) for by_range in thresholds.values()),
        centre_range=(-1e4,) * 3 + (1e4,) * 3,
        max_candidates=4000,
        best_class_only=True,
        min_heading_norms=params("yaw_norm_thresholds", ()),
        nms_distance_m=(0.5,),
        nms_iou=0.1,
        max_boxes=500,
    )
    params.require("downsample_factor", network.config.head_stride)
    return network
