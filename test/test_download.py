"""`mcglm download`, against a server on loopback."""

import hashlib
import io
import os
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import cli, cli_error, run_cli

from mcglm_ros.downloads import AUTOWARE_FILES, CATALOGUE, Download

WEIGHTS = bytes(range(256)) * 400


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = server.files.get(self.path)
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            self.send_header("ETag", f'"{hashlib.sha256(body or b"").hexdigest()}"')
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()

        def do_GET(self):
            server.requests += 1
            self.do_HEAD()
            self.wfile.write(server.files.get(self.path, b"")[: server.cut])

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests, server.cut, server.url = {}, 0, None, f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def test_a_checkpoint_is_checked_cached_and_never_half_written(server, monkeypatch, tmp_path):
    server.files["/model.pth"], server.cut = WEIGHTS, 5000
    monkeypatch.setitem(
        CATALOGUE,
        "mmdet3d-pillar",
        Download(f"{server.url}/model.pth", "some terms", hashlib.sha256(WEIGHTS).hexdigest()[:8]),
    )
    command = "download", "MMDet3D-pillar", "--cache", tmp_path
    assert "cannot fetch" in cli_error(*command)
    assert list(tmp_path.iterdir()) == []
    server.cut = None
    _, out, err = run_cli(*command)
    assert Path(out.strip()).read_bytes() == WEIGHTS
    assert "Licence: some terms" in err
    assert (cli(*command), server.requests) == (out, 2)


def test_an_archive_is_unpacked_whole_and_stays_in_its_folder(server, monkeypatch, tmp_path):
    def archive(name):
        buffer, member = io.BytesIO(), tarfile.TarInfo(name)
        member.size = len(WEIGHTS)
        with tarfile.open(fileobj=buffer, mode="w:gz") as file:
            file.addfile(member, io.BytesIO(WEIGHTS))
        return buffer.getvalue()

    monkeypatch.setitem(CATALOGUE, "nuscenes-mini", Download(f"{server.url}/mini.tgz", "terms"))
    command = "download", "nuscenes-mini", "--cache", tmp_path / "cache"
    for server.files["/mini.tgz"], server.cut in ((archive("../../../escaped"), None), (archive("v1.0-mini/a"), 300)):
        assert "cannot fetch" in cli_error(*command)
        assert list(tmp_path.rglob("*")) == [tmp_path / "cache"]
    server.cut = None
    assert Path(cli(*command).strip(), "v1.0-mini/a").read_bytes() == WEIGHTS


def test_an_autoware_bundle_comes_from_its_hub_repository(server, tmp_path):
    server.files = {
        f"/AutowareFoundation/lidar_centerpoint/resolve/v4.1/tiny/{name}": name.encode() for name in AUTOWARE_FILES
    }
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}

    def mcglm(*args):
        return subprocess.run(
            [sys.executable, "-m", "mcglm_ros.cli", *map(str, args)], env=env, capture_output=True, text=True
        )

    folder = Path(mcglm("download", "autoware-tiny", "--cache", tmp_path).stdout.strip())
    assert [(folder / name).read_text() for name in AUTOWARE_FILES] == list(AUTOWARE_FILES)
    assert (
        "ml_package.param.yaml holds no settings"
        in mcglm("bench", "--model", "AutowareFoundation/lidar_centerpoint/tiny").stderr
    )
    assert "cannot fetch" in mcglm("download", "autoware-base", "--cache", tmp_path).stderr
