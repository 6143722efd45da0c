"""Our own model file: the config and the folded weights."""

import hashlib
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from mcglm_ros.centerpoint.config import ModelConfig
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.errors import InputError
from mcglm_ros.storage import read_tensors, write_tensors


def build_model(config: ModelConfig, weights: dict[str, Tensor]) -> CenterPoint:
    model = CenterPoint(config)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"the weights do not fit the model's config: {str(error).splitlines()[1].strip()}") from error
    return model.eval().requires_grad_(False)


def save_model(model: CenterPoint, path: Path) -> None:
    write_tensors(path, "model", {"config": asdict(model.config)}, model.state_dict())


def read_model(path: Path) -> CenterPoint:
    header, weights = read_tensors(path, "model")
    return build_model(ModelConfig.from_json(header["config"]), weights)


def weights_hash(model: CenterPoint) -> str:
    """SHA-256 of the folded float32 weights, whatever file they came from."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
