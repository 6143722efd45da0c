"""Starts the detector and, if asked, RViz and a bag."""

import os
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, RegisterEventHandler, Shutdown
from launch.event_handlers import OnProcessIO
from launch.events.process import ProcessExited, ProcessIO
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import Action, LaunchContext, LaunchDescription

# These set the node's parameters of the same names. An empty one leaves it to params_file, or to the node's default.
PARAMETERS = {
    "points_topic": "the PointCloud2 topic (default: /LIDAR_TOP)",
    "model": "a checkpoint or an Autoware bundle (default: the bundled model)",
    "model_config": "the framework's config file, if the checkpoint holds none",
    "convention": "mmdet3d-0.x or mmdet3d-1.x, if the checkpoint does not show it",
    "factors": "the file from `mcglm fit` (default: the bundled model's)",
    "method": "mcglm (default), exact, finite-difference, sampling or dropout",
    "k": "perturbed passes (default: 10)",
    "sweeps": "sweeps to merge (default: as the model was trained)",
    "device": "auto (default), cpu, cuda or cuda:N",
    "score_threshold": "default: the model's own",
    "output_frame": "the frame to publish in (default: the cloud's)",
}
CONFIG = Path(get_package_share_directory("mcglm_ros")) / "config"
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
DISCOVERY_S = "4"  # or DDS loses the first clouds; Fast DDS repeats a missed announcement after 3 s
OTHERS = {
    "params_file": "a YAML file of parameters; config/detector.yaml lists them",
    "namespace": "of the node",
    "bag": "a bag to play once the node is ready",
    "rviz": "true starts RViz",
    "use_sim_time": "default: true with a bag",
}


def _switch(name: str, value: str) -> bool:
    if value.lower() not in ("true", "1", "false", "0", ""):
        raise ValueError(f"{name} must be true or false, not '{value}'")
    return value.lower() in ("true", "1")


def _existing(name: str, value: str) -> str:
    if not (path := Path(value).expanduser().absolute()).exists():
        raise ValueError(f"{name}: {path} does not exist")
    return str(path)


def _on_exit(event: ProcessExited, context: LaunchContext) -> list[Action]:
    if event.returncode and not context.is_shutdown:
        raise RuntimeError("the detector stopped; its message above says why")  # so that `ros2 launch` fails too
    return [] if context.is_shutdown else [Shutdown()]


def _actions(context: LaunchContext) -> list[Action]:
    given = {name: context.launch_configurations[name] for name in (*PARAMETERS, *OTHERS)}
    overrides = {name: ParameterValue(given[name], value_type=str) for name in PARAMETERS if given[name]}
    clock = (
        {"use_sim_time": _switch("use_sim_time", given["use_sim_time"] or "true")}
        if given["use_sim_time"] or given["bag"]
        else {}
    )
    files = [_existing("params_file", given["params_file"])] if given["params_file"] else []
    detector = Node(
        package="mcglm_ros",
        executable="detector",
        name="mcglm_detector",
        namespace=given["namespace"] or None,
        parameters=[*files, overrides | clock],
        output="screen",
        on_exit=_on_exit,
    )
    actions: list[Action] = [detector]

    if _switch("rviz", given["rviz"]):
        remappings = [("/LIDAR_TOP", given["points_topic"])] if given["points_topic"] else []
        options: dict[str, Any] = {
            "namespace": given["namespace"] or None,
            "parameters": [clock],
            "remappings": remappings,
        }
        actions.append(
            Node(package="rviz2", executable="rviz2", arguments=["-d", str(CONFIG / "detector.rviz")], **options)
        )
    if given["bag"]:
        command = ["ros2", "bag", "play", _existing("bag", given["bag"]), "--delay", DISCOVERY_S, "--clock"]
        own_profile = any(name in os.environ for name in PROFILE_VARIABLES)
        profile = {} if own_profile else {PROFILE_VARIABLES[0]: str(CONFIG / "fastdds.xml")}
        waiting = [ExecuteProcess(cmd=command, additional_env=profile, output="screen")]

        def play_when_ready(event: ProcessIO) -> Action | None:
            return waiting.pop() if waiting and b"ready: " in event.text else None

        actions.append(
            RegisterEventHandler(
                OnProcessIO(target_action=detector, on_stdout=play_when_ready, on_stderr=play_when_ready)
            )
        )
    return actions


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=text) for name, text in (PARAMETERS | OTHERS).items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_actions)])
