"""Ray-cast labelled drives, and write them in the nuScenes layout."""

import math
from argparse import ArgumentParser, Namespace

from mcglm_ros.cli import arguments
from mcglm_ros.cli.arguments import number


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output", "-o", type=arguments.path, required=True, help="the data root, which must be new")
    parser.add_argument("--drives", type=number(int, 1, 10_000), default=1, help="default: %(default)s")
    parser.add_argument(
        "--seconds", type=number(float, 0.05, 300), default=10.0, help="of each drive (default: %(default)s)"
    )
    parser.add_argument("--seed", type=number(int, 0), default=0)
    parser.add_argument(
        "--rate", type=number(float, 1, 50), default=20.0, help="sweeps a second (default: %(default)s)"
    )
    parser.add_argument("--beams", type=int, choices=(16, 32, 64, 128), default=32, help="default: nuScenes' 32")
    parser.add_argument("--sensor-height-m", type=number(float, 0.3, 10), default=1.84, help="default: %(default)s")
    parser.add_argument("--visibility-m", type=number(float, 5), default=math.inf, help="fog with this visibility")
    parser.add_argument("--novel-shapes", action="store_true", help="objects unlike those that training simulates")


def run(args: Namespace) -> None:
    from mcglm_ros.simulation.dataset import Simulation, write_simulation
    from mcglm_ros.simulation.lidar import Lidar

    lidar = Lidar(args.beams, visibility_m=args.visibility_m)
    simulation = Simulation(
        args.drives, args.seconds, args.seed, args.rate, lidar, args.sensor_height_m, args.novel_shapes
    )
    write_simulation(simulation, args.output)
    print(f"{args.output}: {args.drives} drives of {simulation.sweeps} sweeps")
