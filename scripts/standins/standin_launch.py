"""A stand-in for the `ros2 launch` verb, over the real launch service."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ros2cli.command import CommandExtension


class Command(CommandExtension):
    """Run a launch file (stand-in)."""

    def add_arguments(self, parser: ArgumentParser, cli_name: str) -> None:
        parser.add_argument("package")
        parser.add_argument("file")
        parser.add_argument("assignments", nargs="*", metavar="name:=value")

    def main(self, *, parser: ArgumentParser, args: Namespace) -> int:
        from ament_index_python.packages import get_package_share_directory
        from launch.actions import IncludeLaunchDescription
        from launch.launch_description_sources import PythonLaunchDescriptionSource

        from launch import LaunchDescription, LaunchService

        if malformed := [text for text in args.assignments if ":=" not in text]:
            parser.error(f"expected name:=value, not {malformed[0]}")
        source = PythonLaunchDescriptionSource(
            str(Path(get_package_share_directory(args.package), "launch", args.file))
        )
        values = [tuple(text.split(":=", 1)) for text in args.assignments]
        service = LaunchService(noninteractive=True)
        service.include_launch_description(
            LaunchDescription([IncludeLaunchDescription(source, launch_arguments=values)])
        )
        return int(service.run())
