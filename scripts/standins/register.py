"""Adds a stand-in for `ros2 launch` and `ros2 bag play` where this ROS lacks them. usage: register.py FOLDER"""

import shutil
import sys
from importlib.metadata import entry_points
from pathlib import Path


def main(folder: Path) -> None:
    missing = {"launch", "bag"} - entry_points(group="ros2cli.command").names
    info = folder / "mcglm_standins-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mcglm_standins\nVersion: 0\n")
    lines = [f"{verb} = standin_{verb}:Command\n" for verb in missing]
    (info / "entry_points.txt").write_text("[ros2cli.command]\n" + "".join(lines))
    for verb in missing:
        shutil.copy(Path(__file__).with_name(f"standin_{verb}.py"), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
