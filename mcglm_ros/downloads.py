"""Fetching public checkpoints and data from their publishers."""

import hashlib
import os
import re
import tarfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from mcglm_ros.errors import InputError
from mcglm_ros.storage import replacing

AUTOWARE_FILES = ("ml_package.param.yaml", "pts_voxel_encoder.onnx", "pts_backbone_neck_head.onnx")
AUTOWARE_REPOSITORY, AUTOWARE_REVISION = "AutowareFoundation/lidar_centerpoint", "v4.1"
HUB_REFERENCE = re.compile(rf"(?:hf://|(?={AUTOWARE_REPOSITORY}))([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/([\w./-]*))?")
NUSCENES_TERMS = "nuScenes, by Motional: CC BY-NC-SA 4.0, non-commercial (https://www.nuscenes.org/terms-of-use)"


@dataclass(frozen=True)
class Download:
    url: str
    licence: str
    sha256_start: str = ""


def _mmdet3d(size: str, stamp: str, digest: str) -> Download:
    name = f"centerpoint_{size}_second_secfpn_circlenms_4x8_cyclic_20e_nus"
    url = f"https://download.openmmlab.com/mmdetection3d/v1.0.0_models/centerpoint/{name}/{name}_{stamp}-{digest}.pth"
    return Download(url, f"mmdetection3d, by OpenMMLab: Apache-2.0. Trained on {NUSCENES_TERMS}", digest)


CATALOGUE = {
    "mmdet3d-pillar": _mmdet3d("02pillar", "20220811_031844", "191a3822"),
    "mmdet3d-voxel-0.1": _mmdet3d("01voxel", "20220810_030004", "9061688e"),
    "mmdet3d-voxel-0.075": _mmdet3d("0075voxel", "20220810_011659", "04cb3a3b"),
    **{
        f"autoware-{variant.replace('_', '-')}": Download(
            f"hf://{AUTOWARE_REPOSITORY}@{AUTOWARE_REVISION}/{variant}",
            f"The Autoware Foundation's terms: https://huggingface.co/{AUTOWARE_REPOSITORY}",
        )
        for variant in ("base", "tiny", "sigma", "short_range")
    },
    "nuscenes-mini": Download("https://www.nuscenes.org/data/v1.0-mini.tgz", NUSCENES_TERMS),
}


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "mcglm"


def fetch_bundle(reference: str, cache: Path | None = None) -> Path:
    """An Autoware bundle's folder, from hf://OWNER/REPOSITORY[@REVISION][/FOLDER] through Hugging Face's own cache."""
    from huggingface_hub import hf_hub_download

    match = HUB_REFERENCE.fullmatch(reference)
    assert match is not None
    repository, revision, folder = match.groups()
    if repository == AUTOWARE_REPOSITORY:
        revision, folder = revision or AUTOWARE_REVISION, folder or "base"
    try:
        files = [
            hf_hub_download(
                repository, name, subfolder=folder and folder.strip("/"), revision=revision, cache_dir=cache
            )
            for name in AUTOWARE_FILES
        ]
    except Exception as error:  # the types depend on the version of its HTTP client
        raise InputError(f"cannot fetch {reference}: {str(error).strip().splitlines()[0]}") from error
    return Path(files[0]).parent


def fetch(download: Download, cache: Path) -> Path:
    """The file, or an archive's folder. It appears in the cache only once it is whole and checked."""
    if download.url.startswith("hf://"):
        return fetch_bundle(download.url, cache)
    name = download.url.rsplit("/", 1)[1]
    target = cache / name.removesuffix(".tgz")
    if target.is_dir() or (
        target.is_file() and hashlib.sha256(target.read_bytes()).hexdigest().startswith(download.sha256_start)
    ):
        return target
    from torch.hub import download_url_to_file

    try:
        with replacing(target) as scratch:
            file = scratch.with_name(name)
            download_url_to_file(download.url, str(file), download.sha256_start or None)
            if file != scratch:
                with tarfile.open(file) as archive:
                    archive.extractall(scratch, filter="data")
    except (OSError, HTTPException, RuntimeError, EOFError, tarfile.TarError) as error:
        raise InputError(f"cannot fetch {download.url}: {' '.join(str(error).split())}") from error
    return target
