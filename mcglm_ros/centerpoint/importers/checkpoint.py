"""Opening a PyTorch checkpoint whose pickle names classes that we neither have nor trust."""

import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from mcglm_ros.centerpoint.importers.unzipped import zipped
from mcglm_ros.errors import InputError


class _Mapping:
    """Stands in for a foreign class or function: whatever it is called with, the result is an empty dict."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()


class _Opaque:
    """Stands in for NumPy's types, whose pickled state is not a dict."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Through PyTorch's restricted unpickler, with an inert stand-in for every name that it would refuse."""
    try:
        with path.open("rb") if zipfile.is_zipfile(path) else zipped(path.read_bytes()) as file:
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file)
            stand_ins: list[Any] = [(_Opaque if name.startswith("numpy.") else _Mapping, name) for name in foreign]
            file.seek(0)
            with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        reason = str(error).split("WeightsUnpickler error:")[-1].strip().splitlines()
        raise InputError(
            f"not a whole, plain PyTorch checkpoint ({reason[0][:150] if reason else type(error).__name__})"
        ) from error
    if not isinstance(checkpoint, dict):
        raise InputError("the checkpoint holds no state dict")
    return checkpoint
