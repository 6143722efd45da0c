"""Calibrate the covariance and the scores on labelled frames, into the factor file."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from mcglm_ros.choices import RECALIBRATIONS
from mcglm_ros.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        type=arguments.path,
        metavar="ROOT",
        help="nuScenes-layout data that the model was not trained on",
    )
    parser.add_argument(
        "--output", "-o", type=arguments.path, help="the calibrated factor file (default: --factors, in place)"
    )
    choices = ("auto", *RECALIBRATIONS)
    parser.add_argument(
        "--recalibration",
        type=arguments.one_of(choices),
        default="auto",
        help=f"{', '.join(choices)}; auto takes the best on held-out drives",
    )
    parser.add_argument(
        "--head-data",
        nargs="+",
        type=arguments.path,
        metavar="ROOT",
        help="more labelled data, such as simulated drives, for the variance head alone",
    )
    arguments.add_detector_options(parser)
    arguments.add_input_options(parser)


def run(args: Namespace) -> None:
    from mcglm_ros.calibration.selection import calibrate
    from mcglm_ros.errors import InputError
    from mcglm_ros.factor_file import save_factors
    from mcglm_ros.outcomes import collect

    if not (output := args.output or args.factors):
        raise InputError("give --output: the bundled factor file is not changed in place")
    arguments.check_output(output, args.model, args.model_config)
    detector = arguments.open_detector(args)
    if detector.factors is None:
        raise InputError("give --factors: the calibration is kept in the factor file, which `mcglm fit` makes")
    sweeps, extra = detector.config.sweeps, None
    outcomes = collect(
        detector, arguments.open_inputs(args, args.inputs, sweeps), {"own": detector.propagate}, "calibrate"
    )
    if args.head_data:
        extra = collect(
            detector, arguments.open_inputs(args, args.head_data, sweeps, every_scene=True), {}, "head data"
        ).matched
    calibration = calibrate(
        outcomes.matched, outcomes.epistemic["own"], detector.config.classes, args.recalibration, extra
    )
    save_factors(replace(detector.factors, calibration=calibration), output)
    print(f"{output}: {calibration.state} on {calibration.report['matched_boxes']} matched boxes. Held-out NLL:")
    for name, nll in calibration.report["held_out_nll"].items():
        print(f"  {name:18}{nll:8.3f}")
