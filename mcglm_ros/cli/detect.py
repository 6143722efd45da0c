"""Detect objects in recorded clouds, and write a JSON line for each frame."""

import json
import logging
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from mcglm_ros.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=arguments.path, metavar="INPUT", help="a nuScenes root, a bag or a point file"
    )
    parser.add_argument(
        "--output", "-o", type=arguments.path, required=True, help="a .jsonl file, or - for standard output"
    )
    parser.add_argument("--picture", type=arguments.path, help="also save a bird's-eye picture of the last frame")
    arguments.add_detector_options(parser)
    arguments.add_input_options(parser)


def run(args: Namespace) -> None:
    from tqdm import tqdm

    from mcglm_ros.errors import InputError
    from mcglm_ros.storage import replacing

    arguments.check_output(args.output, *args.inputs, args.model, args.factors, args.model_config)
    detector = arguments.open_detector(args)
    inputs, frame, warned = arguments.open_inputs(args, args.inputs, detector.config.sweeps), None, False
    with ExitStack() as stack:
        output = (
            sys.stdout
            if str(args.output) == "-"
            else stack.enter_context(stack.enter_context(replacing(args.output)).open("w"))
        )
        for load in tqdm(inputs, "detect", unit="frame", delay=2):
            frame, start = load(), time.perf_counter()
            found = detector(frame.points, frame.mount)
            line = {"frame": frame.name, "stamp": frame.stamp, "latency_ms": 1e3 * (time.perf_counter() - start)}
            print(json.dumps(line | {"warnings": found.warnings, "detections": found.to_json()}), file=output)
            if found.warnings and not warned:
                logging.warning(
                    "%s: %s (each line of the output has its frame's warnings)", frame.name, "; ".join(found.warnings)
                )
                warned = True
        if frame is None:
            raise InputError("none of the clouds could be read")
    if args.picture:
        from mcglm_ros.picture import save_picture

        radius = float(detector.calibration.ellipse_radius(0.9))
        save_picture(frame.points, found, radius, args.picture, "Boxes with their 90% position ellipses")
