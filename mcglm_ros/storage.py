"""Versioned safetensors files, and writing any file so that it is either whole or untouched."""

import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from mcglm_ros.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
HEADER_KEY = "mcglm"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path, for a file or a folder, that takes the place of `path` only if the block ends well."""
    if path.exists() and not path.is_file() and not path.is_dir():  # such as /dev/stdout
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        yield scratch / path.name
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch)


def require_new(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} already exists; choose another output or remove it")


def _checksum(tensors: dict[str, "Tensor"]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, zlib.crc32(name.encode(), checksum))
    return checksum


def write_tensors(path: Path, kind: str, header: dict[str, Any], tensors: dict[str, "Tensor"]) -> None:
    from safetensors.torch import save_file

    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {
        HEADER_KEY: json.dumps({"kind": kind, "format_version": FORMAT_VERSION, "crc32": _checksum(tensors), **header})
    }
    with replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # the library would leave the file readable by its owner alone
        save_file(tensors, scratch, metadata)
        scratch.chmod(mode)


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, "Tensor"]]:
    if not path.is_file():
        raise InputError(f"{path}: no such {kind} file")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get(HEADER_KEY, "{}"))
            if header.get("kind") != kind:
                found = f"a {header['kind']} file" if "kind" in header else "not written by mcglm"
                raise InputError(f"{path} is {found}; a {kind} file is needed here")
            if header.get("format_version") != FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header.get('format_version')}; upgrade mcglm_ros to read it"
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not a whole {kind} file: {error}") from error
    if _checksum(tensors) != header.get("crc32"):
        raise InputError(f"{path} is corrupt: its contents do not match its checksum")
    return header, tensors
