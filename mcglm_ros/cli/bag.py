"""Turn nuScenes scenes into a rosbag2 (MCAP) with every sweep, tf and ground-truth markers."""

from argparse import ArgumentParser, Namespace

from mcglm_ros.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("root", type=arguments.path, metavar="ROOT", help="data in the nuScenes layout")
    parser.add_argument(
        "--output", "-o", type=arguments.path, required=True, help="the bag's folder, which must be new"
    )
    arguments.add_scene_options(parser)


def run(args: Namespace) -> None:
    from mcglm_ros.data.bag_writer import write_bag
    from mcglm_ros.data.nuscenes import NuScenes

    sweeps = write_bag(NuScenes(args.root, scenes=args.scenes, exclude=args.exclude), args.output)
    print(f"{args.output}: {sweeps} sweeps")
