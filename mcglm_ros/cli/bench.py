"""Time each stage on one cloud, with and without the covariance."""

import json
from argparse import ArgumentParser, Namespace

from mcglm_ros.cli import arguments
from mcglm_ros.cli.arguments import number

ARCHITECTURES = ("pillar", "voxel-0.1", "voxel-0.075", "bundled")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "input",
        nargs="?",
        type=arguments.path,
        metavar="INPUT",
        help="its last frame is timed (default: ten simulated sweeps)",
    )
    parser.add_argument(
        "--architecture",
        type=arguments.one_of(ARCHITECTURES),
        default="pillar",
        help=f"without --model: {', '.join(ARCHITECTURES)}; the full-size ones get random weights (default: pillar)",
    )
    parser.add_argument(
        "--boxes",
        type=number(int, 1, 2000),
        default=100,
        help="without --score-threshold, one is chosen that leaves this many (default: %(default)s)",
    )
    parser.add_argument("--repeats", type=number(int, 1, 100_000), default=10, help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    arguments.add_detector_options(parser)
    arguments.add_input_options(parser)


def _print_table(title: str, columns: tuple[str, ...], rows: dict[str, dict[str, float]]) -> None:
    print(f"{title:22}" + "".join(f"{column:>10}" for column in columns))
    for name, row in rows.items():
        print(f"{name:22}" + "".join(f"{value:10.1f}" for value in row.values()))


def run(args: Namespace) -> None:
    from collections import deque
    from dataclasses import replace

    from mcglm_ros.devices import choose_device
    from mcglm_ros.evaluation import benchmark
    from mcglm_ros.factor_file import load_factors
    from mcglm_ros.fitting import FitSettings, fit_factors
    from mcglm_ros.geometry import transform_points
    from mcglm_ros.mounting import to_model_frame
    from mcglm_ros.pipeline import BUNDLED_FACTORS, Detector

    model = arguments.open_model(args) if args.model or args.architecture == "bundled" else None
    config = model.config if model else benchmark.ARCHITECTURES[args.architecture]
    if args.input:
        frame = deque(arguments.open_inputs(args, [args.input], config.sweeps), maxlen=1)[0]()
    else:
        from mcglm_ros.simulation.drive import Drive
        from mcglm_ros.simulation.lidar import Lidar

        frame = Drive("bench", 0.45, Lidar()).frame([0.45 - 0.05 * i for i in range(10)])
    points = transform_points(to_model_frame(frame.mount, config), frame.points)
    model = model or benchmark.seeded_model(config, points).to(choose_device(args.device))
    threshold = (
        benchmark.threshold_for(model, points, args.boxes) if args.score_threshold is None else args.score_threshold
    )
    if file := args.factors or (not args.model and args.architecture == "bundled" and BUNDLED_FACTORS):
        factors = load_factors(file, model)
    else:
        factors = fit_factors(
            model, [lambda: replace(frame, labels=None)], FitSettings(score_threshold=threshold), prior_precision=1e3
        )
    result = benchmark.benchmark(Detector(model, factors, args.method, args.k, threshold), points, args.repeats)

    if args.json:
        print(json.dumps(result))
        return
    print(
        "{points:,} points, {boxes} boxes, {method} with k = {k}, on {device} with {threads} threads".format(**result)
    )
    _print_table("ms", ("p50", "p90", "p99"), result["times_ms"])
    _print_table("work", ("GFLOP", "MB made", "floor ms"), result["work"])
    print(
        (
            "with covariance: {cost_over_detection:.2f} x detection alone, "
            "{speed_over_eleven_passes:.1f} x as fast as eleven full passes"
        ).format(**result)
    )
    print("peak memory, set-up included: {peak_memory_mb:.0f} MB".format(**result))
