"""Opening whatever the user gives as a model."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from mcglm_ros.centerpoint.importers import mmdet3d, openpcdet, tianweiy
from mcglm_ros.centerpoint.importers.checkpoint import read_checkpoint
from mcglm_ros.centerpoint.importers.python_config import parse_config
from mcglm_ros.centerpoint.importers.settings import Settings
from mcglm_ros.centerpoint.model_file import read_model
from mcglm_ros.centerpoint.network import CenterPoint
from mcglm_ros.choices import CONVENTIONS, choose
from mcglm_ros.downloads import AUTOWARE_FILES, HUB_REFERENCE, fetch_bundle
from mcglm_ros.errors import InputError

BUNDLED_MODEL = Path(__file__).parents[1] / "bundled" / "model.safetensors"
_FAMILIES = {"mmdetection3d": mmdet3d.LAYOUT, "OpenPCDet": openpcdet.LAYOUT, "tianweiy/CenterPoint": tianweiy.LAYOUT}


def load_model(
    model: str | Path | None = None, config: str | Path | None = None, convention: str | None = None
) -> CenterPoint:
    """`config` is the framework's config file, where the checkpoint holds none; `convention` is one of CONVENTIONS."""
    path = Path(model).expanduser() if model else BUNDLED_MODEL
    convention = choose("convention", convention, CONVENTIONS) if convention else None
    if not path.exists() and HUB_REFERENCE.fullmatch(str(model)):
        path = fetch_bundle(str(model))
    if not path.exists():
        raise InputError(f"{path}: no such model file or folder")
    if path.suffix == ".safetensors":
        return read_model(path)
    try:
        if path.is_dir() or path.suffix == ".onnx" or path.name == AUTOWARE_FILES[0]:
            return _import_bundle(path if path.is_dir() else path.parent)
        return _import_checkpoint(path, Path(config).expanduser() if config else None, convention)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (TypeError, LookupError) as error:
        raise InputError(f"{path}: a setting in its config has an unexpected form ({error!r})") from error


def _import_bundle(folder: Path) -> CenterPoint:
    if not (folder / AUTOWARE_FILES[0]).is_file():
        inner = ", ".join(sorted(file.parent.name for file in folder.glob(f"*/{AUTOWARE_FILES[0]}")))
        raise InputError(
            f"it holds several models; give one of its folders: {inner}" if inner else f"it has no {AUTOWARE_FILES[0]}"
        )
    from mcglm_ros.centerpoint.importers.autoware import import_autoware

    return import_autoware(folder)


def _import_checkpoint(path: Path, config_file: Path | None, convention: str | None) -> CenterPoint:
    checkpoint = read_checkpoint(path)
    weights = checkpoint.get("state_dict", checkpoint.get("model_state", checkpoint))
    state = {str(name).removeprefix("module."): value for name, value in weights.items() if isinstance(value, Tensor)}
    meta = checkpoint.get("meta") or {}
    family = next(
        (name for name, layout in _FAMILIES.items() if any(key.startswith(layout.tasks) for key in state)), None
    )
    if family is None:
        raise InputError(f"it has no CenterPoint head of {', '.join(_FAMILIES)}")

    def settings(suffix: str, read: Callable[[Path], dict[str, Any]]) -> Settings:
        saved = meta.get("cfg", meta.get("config"))
        if config_file is None and isinstance(saved, str):
            return Settings(parse_config(saved))
        beside = (
            [path.with_suffix(suffix)] if path.with_suffix(suffix).is_file() else list(path.parent.glob(f"*{suffix}"))
        )
        if config_file is None and len(beside) != 1:
            raise InputError(
                f"this {family} checkpoint holds no config; "
                f"set `model_config` to the {suffix} file that it was trained with"
            )
        if not (file := config_file or beside[0]).is_file():
            raise InputError(f"no such config file: {file}")
        return Settings(read(file))

    if family == "OpenPCDet":
        return openpcdet.import_openpcdet(state, settings(".yaml", openpcdet.read_config))
    config = settings(".py", lambda file: parse_config(file.read_bytes(), file.parent))
    if family != "mmdetection3d":
        return tianweiy.import_tianweiy(state, config)
    marks = [hashlib.sha256(path.read_bytes()).hexdigest()[:8], path.stem[-8:]]
    return mmdet3d.import_mmdet3d(state, config, convention or mmdet3d.find_convention(meta, config, marks))
