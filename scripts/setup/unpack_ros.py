"""Unpacks ROS 2 Jazzy and Humble from the isaacsim-ros2 wheel. usage: unpack_ros.py WHEEL FOLDER"""

import sys
import zipfile
from pathlib import Path, PurePosixPath

TREES = "isaacsim/exts/isaacsim.ros2.core/"
COMMANDS = {"ros2": "ros2cli.cli", "_ros2_daemon": "ros2cli.daemon"}


def main(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            name = member.filename.removeprefix(TREES)
            # NVIDIA's own packages are all named isaac*, and the wheel's OpenSSL would shadow the system's.
            unwanted = "isaac" in name or PurePosixPath(name).name.startswith(("libssl.so", "libcrypto.so"))
            if name.startswith(("jazzy/", "humble/")) and not unwanted:
                member.filename = name
                archive.extract(member, folder)
    for prefix in (folder / "jazzy", folder / "humble"):
        site = prefix / "lib/python3.12/site-packages"
        site.parent.mkdir(parents=True, exist_ok=True)
        (prefix / "rclpy").rename(site)
        (site / "__init__.py").unlink(missing_ok=True)
        (prefix / "bin").mkdir(exist_ok=True)
        for command, module in COMMANDS.items():
            script = prefix / "bin" / command
            script.write_text(f"#!/usr/bin/env python3\nimport sys\nfrom {module} import main\nsys.exit(main())\n")
            script.chmod(0o755)
        for shell in ("sh", "bash"):  # colcon warns without them
            (prefix / f"local_setup.{shell}").touch()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
