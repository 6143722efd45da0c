"""Options that several subcommands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mcglm_ros.choices import CONVENTIONS, DEFAULT_K, MAX_K, MAX_SWEEPS, METHODS, choose, to_number
from mcglm_ros.errors import InputError

if TYPE_CHECKING:
    from mcglm_ros.centerpoint.network import CenterPoint
    from mcglm_ros.data.inputs import Inputs
    from mcglm_ros.pipeline import Detector


def path(text: str) -> Path:
    return Path(text).expanduser()


def _checked(convert: Callable[[str], object]) -> Callable[[str], object]:
    def argument(text: str) -> object:
        try:
            return convert(text)
        except InputError as error:
            raise ArgumentTypeError(str(error)) from error

    return argument


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], object]:
    return _checked(lambda text: to_number("it", text, kind, low, high))


def one_of(choices: Collection[str]) -> Callable[[str], object]:
    return _checked(lambda text: choose("it", text, choices))


def add_scene_options(parser: ArgumentParser) -> None:
    for name, meaning in (("--scenes", "only"), ("--exclude", "leave out")):
        parser.add_argument(
            name,
            nargs="+",
            action="extend",
            default=[],
            metavar="NAME",
            help=f"{meaning} these nuScenes scenes or logs; * is a wildcard",
        )


def add_input_options(parser: ArgumentParser) -> None:
    add_scene_options(parser)
    group = parser.add_argument_group("reading clouds")
    group.add_argument(
        "--sweeps", type=number(int, 1, MAX_SWEEPS), help="sweeps to merge (default: as the model was trained)"
    )
    group.add_argument("--topic", default="", help="a bag's cloud topic, if it has several")
    group.add_argument("--fixed-frame", default="", help="a bag's world frame (default: odom, map or world)")
    group.add_argument("--base-frame", default="", help="a bag's vehicle frame (default: base_footprint or base_link)")
    group.add_argument(
        "--base-height-m", type=number(float, -10, 10), default=0.0, help="of that frame above the ground"
    )
    group.add_argument(
        "--intensity-scale",
        type=number(float, 0),
        default=0.0,
        help="the sensor's full intensity (default: from the data)",
    )
    group.add_argument(
        "--sensor-height-m",
        type=number(float, 0, 100),
        default=0.0,
        help="above the ground; with the angles it replaces tf",
    )
    for angle in ("roll", "pitch", "yaw"):
        group.add_argument(
            f"--sensor-{angle}-deg",
            type=number(float, -360, 360),
            default=0.0,
            help="on a vehicle with x forward and z up",
        )


def open_inputs(args: Namespace, paths: Sequence[Path], sweeps: int, every_scene: bool = False) -> "Inputs":
    from mcglm_ros.data.inputs import Inputs
    from mcglm_ros.data.options import ReadOptions
    from mcglm_ros.mounting import stated_mount

    mount = stated_mount(args.sensor_height_m, args.sensor_roll_deg, args.sensor_pitch_deg, args.sensor_yaw_deg)
    scenes, exclude = ((), ()) if every_scene else (tuple(args.scenes), tuple(args.exclude))
    options = (args.topic, args.fixed_frame, args.base_frame, args.base_height_m, args.intensity_scale, mount)
    return Inputs(paths, ReadOptions(args.sweeps or sweeps, scenes, exclude, *options))


def add_model_options(parser: ArgumentParser, default: str = "the bundled model") -> None:
    parser.add_argument(
        "--model", help=f"a checkpoint as its framework saved it, or an Autoware bundle (default: {default})"
    )
    parser.add_argument("--model-config", type=path, help="the framework's config file, if the checkpoint holds none")
    parser.add_argument(
        "--convention", type=one_of(CONVENTIONS), help=f"{' or '.join(CONVENTIONS)}, if the checkpoint does not show it"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def open_model(args: Namespace) -> "CenterPoint":
    from mcglm_ros.centerpoint.loading import load_model
    from mcglm_ros.devices import choose_device

    return load_model(args.model, args.model_config, args.convention).to(choose_device(args.device))


def add_detector_options(parser: ArgumentParser, method: bool = True) -> None:
    add_model_options(parser)
    parser.add_argument("--factors", type=path, help="from `mcglm fit` (default: the bundled model's)")
    if method:
        parser.add_argument("--method", type=one_of(METHODS), help=f"{', '.join(METHODS)} (default: mcglm)")
    parser.set_defaults(method="mcglm")
    parser.add_argument(
        "-k", type=number(int, 1, MAX_K), default=DEFAULT_K, help="perturbed passes (default: %(default)s)"
    )
    parser.add_argument("--score-threshold", type=number(float, 0, 1), help="default: the model's own")


def open_detector(args: Namespace) -> "Detector":
    from mcglm_ros.pipeline import Detector

    options = {name: getattr(args, name) for name in ("convention", "device", "method", "k", "score_threshold")}
    return Detector.load(args.model, args.factors, config=args.model_config, **options)


def check_output(output: Path, *inputs: Path | str | None) -> None:
    """Before any long work: the output must be a file's name, and not that of a file which the command reads."""
    if output.is_dir():
        raise InputError(f"{output} is a folder; give a file name")
    if output.is_file() and any(
        given and path(str(given)).exists() and output.samefile(path(str(given))) for given in inputs
    ):
        raise InputError(f"{output} is one of the inputs; choose another output")
    output.parent.mkdir(parents=True, exist_ok=True)
