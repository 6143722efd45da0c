"""The factor file: KFAC factors for one set of weights, and their calibration."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from mcglm_ros.calibration.calibration import Calibration
from mcglm_ros.centerpoint.model_file import weights_hash
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.errors import InputError
from mcglm_ros.laplace.factors import Kronecker, LayerPosterior, layers_at_depth
from mcglm_ros.storage import read_tensors, write_tensors


@dataclass(frozen=True)
class Factors:
    layers: dict[str, Kronecker]
    prior_precision: float
    weights_hash: str
    depth: str
    frames: int
    boxes: int
    calibration: Calibration = field(default_factory=Calibration)

    def posterior(self) -> dict[str, LayerPosterior]:
        try:
            return {name: LayerPosterior(layer, self.prior_precision) for name, layer in self.layers.items()}
        except torch.linalg.LinAlgError as error:
            raise InputError("the factor file is corrupt: a factor is not positive semi-definite") from error


_SCALARS = ("prior_precision", "weights_hash", "depth", "frames", "boxes")


def _lower(size: int) -> torch.Tensor:
    return torch.ones(size, size, dtype=torch.bool).tril()


def save_factors(factors: Factors, path: Path) -> None:
    tensors = {f"calibration.{name}": tensor for name, tensor in factors.calibration.tensors.items()}
    for name, layer in factors.layers.items():
        tensors |= {f"{name}.a": layer.a[_lower(len(layer.a))], f"{name}.g": layer.g}
    header: dict[str, Any] = {name: getattr(factors, name) for name in _SCALARS}
    write_tensors(path, "factor", header | {"calibration": factors.calibration.report}, tensors)


def load_factors(path: Path, model: CenterPoint) -> Factors:
    header, tensors = read_tensors(path, "factor")
    if header.get("weights_hash") != weights_hash(model):
        raise InputError(
            f"{path} was fitted for other weights; name the model that it belongs to, or run `mcglm fit` with this one"
        )
    layers = {}
    for name in layers_at_depth(model, header["depth"]):
        packed = tensors[f"{name}.a"]
        size = int((2 * len(packed)) ** 0.5)
        lower = packed.new_zeros(size, size).masked_scatter_(_lower(size), packed)
        layers[name] = Kronecker(lower + lower.tril(-1).T, tensors[f"{name}.g"])
    calibration = {
        name.removeprefix("calibration."): t for name, t in tensors.items() if name.startswith("calibration.")
    }
    return Factors(
        layers, **{name: header[name] for name in _SCALARS}, calibration=Calibration(calibration, header["calibration"])
    )
