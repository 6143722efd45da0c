"""Fit a model's KFAC factors on labelled or unlabelled frames."""

from argparse import ArgumentParser, Namespace

from mcglm_ros.choices import DEPTHS
from mcglm_ros.cli import arguments
from mcglm_ros.cli.arguments import number


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=arguments.path, metavar="INPUT", help="a nuScenes root, a bag or a point file"
    )
    parser.add_argument("--output", "-o", type=arguments.path, required=True, help="the factor file")
    arguments.add_model_options(parser)
    parser.add_argument(
        "--score-threshold",
        type=number(float, 0, 1),
        default=0.3,
        help="for boxes that stand in for labels (default: %(default)s)",
    )
    parser.add_argument(
        "--ignore-labels", action="store_true", help="use the detector's boxes even where there are labels"
    )
    parser.add_argument(
        "--layers",
        type=arguments.one_of(DEPTHS),
        default="head",
        help="how deep the Fisher goes: head (default), neck or backbone",
    )
    parser.add_argument(
        "--fraction", type=number(float, 1e-6, 1), default=1.0, help="use this share of the frames, and scale to all"
    )
    parser.add_argument(
        "--training-frames", type=number(int, 1), help="scale to this many frames (default: those in the inputs)"
    )
    parser.add_argument("--prior-precision", type=number(float, 1e-6), help="default: by marginal likelihood")
    arguments.add_input_options(parser)


def run(args: Namespace) -> None:
    from mcglm_ros.devices import process_group
    from mcglm_ros.factor_file import save_factors
    from mcglm_ros.fitting import FitSettings, Resume, fit_factors

    arguments.check_output(args.output, *args.inputs, args.model, args.model_config)
    model = arguments.open_model(args)
    inputs = arguments.open_inputs(args, args.inputs, model.config.sweeps)
    settings = FitSettings(args.layers, args.score_threshold, args.fraction, not args.ignore_labels)
    with process_group(model.device) as group:
        resume = Resume(args.output.with_name(f"{args.output.name}.partial{group.rank}"), inputs.description)
        factors = fit_factors(model, inputs, settings, args.prior_precision, args.training_frames, resume, group)
    if group.rank == 0:
        save_factors(factors, args.output)
        print(
            f"{args.output}: {factors.boxes} boxes in {factors.frames} frames, "
            f"prior precision {factors.prior_precision:.4g}"
        )
    resume.path.unlink(missing_ok=True)
