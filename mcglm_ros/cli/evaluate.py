"""Measure accuracy and the covariance on labelled frames: JSON, an HTML report and nuScenes results."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from mcglm_ros.choices import METHODS
from mcglm_ros.cli import arguments

if TYPE_CHECKING:
    from mcglm_ros.data.inputs import Inputs
    from mcglm_ros.evaluation.submission import WorldBoxes
    from mcglm_ros.pipeline import Detector


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("root", type=arguments.path, metavar="ROOT", help="labelled data in the nuScenes layout")
    parser.add_argument(
        "--output",
        "-o",
        type=arguments.path,
        required=True,
        help="a folder for metrics.json, report.html and results.json",
    )
    parser.add_argument(
        "--results", type=arguments.path, help="score this nuScenes results file instead of running a detector"
    )
    parser.add_argument(
        "--compare",
        nargs="*",
        type=arguments.one_of(METHODS),
        metavar="METHOD",
        help="methods beside --method (default: all that are quick with these factors)",
    )
    parser.add_argument(
        "--ensemble", nargs="+", default=[], metavar="MODEL", help="other checkpoints of the same architecture"
    )
    parser.add_argument(
        "--ablations",
        type=arguments.number(int, 1),
        nargs="?",
        const=30,
        metavar="FRAMES",
        help="vary k and the step, on this many frames (30)",
    )
    parser.add_argument(
        "--fit-data",
        nargs="+",
        type=arguments.path,
        metavar="INPUT",
        help="with --ablations, fit on these to vary Fisher depth and data fraction",
    )
    arguments.add_detector_options(parser)
    arguments.add_input_options(parser)


def _run_detector(
    args: Namespace, detector: "Detector", inputs: "Inputs"
) -> tuple[dict[str, "WorldBoxes"], dict[str, Any]]:
    import numpy as np

    from mcglm_ros.centerpoint.loading import load_model
    from mcglm_ros.evaluation.ablations import ablations
    from mcglm_ros.evaluation.ensemble import Ensemble
    from mcglm_ros.evaluation.submission import WorldBoxes
    from mcglm_ros.evaluation.uncertainty import uncertainty_metrics
    from mcglm_ros.geometry import transform_boxes
    from mcglm_ros.laplace.methods import make_method
    from mcglm_ros.outcomes import collect

    methods, factors = {detector.method: detector.propagate}, detector.factors
    if factors:
        quick = METHODS if factors.depth == "head" else ()
        others = [name for name in (quick if args.compare is None else args.compare) if name not in methods]
        if others:
            posterior = factors.posterior()
            methods |= {name: make_method(name, detector.model, posterior, max(args.k, 2)) for name in others}
    if args.ensemble:
        methods["ensemble"] = Ensemble(
            detector.model, [load_model(name, args.model_config, args.convention) for name in args.ensemble]
        )
    outcomes = collect(detector, inputs, methods, "evaluate")
    metrics = {"uncertainty": uncertainty_metrics(outcomes, detector.calibration, detector.method)}
    if args.ablations and factors:
        frames = list(inputs)
        spread = [frames[index] for index in np.unique(np.linspace(0, len(frames) - 1, args.ablations).astype(int))]
        fit_data = (
            arguments.open_inputs(args, args.fit_data, detector.config.sweeps, every_scene=True)
            if args.fit_data
            else None
        )
        metrics["ablations"] = ablations(detector, factors, spread, fit_data)
    results = {}
    for frame, rows in zip(outcomes.frames, outcomes.rows_by_frame()):
        found = outcomes.matched.evidence[rows]
        results[frame.name] = WorldBoxes.of(
            transform_boxes(frame.to_world, found.boxes), np.char.lower(found.names), found.scores
        )
    return results, metrics


def run(args: Namespace) -> None:
    from mcglm_ros.data.nuscenes import NuScenes
    from mcglm_ros.errors import InputError
    from mcglm_ros.evaluation.accuracy import clear_object_metrics, nuscenes_metrics
    from mcglm_ros.evaluation.report import write_report
    from mcglm_ros.evaluation.submission import read_results, write_results

    args.output.mkdir(parents=True, exist_ok=True)
    detector = None if args.results else arguments.open_detector(args)
    inputs = arguments.open_inputs(args, [args.root], detector.config.sweeps if detector else 1)
    if not isinstance(data := inputs.sources[0], NuScenes):
        raise InputError(f"{args.root} has no labels; labelled data in the nuScenes layout is needed here")
    results, metrics = _run_detector(args, detector, inputs) if detector else (read_results(args.results), {})
    if detector:
        write_results(results, args.output / "results.json")
    scores = nuscenes_metrics(data, results)
    accuracy = {"nuscenes": scores, "clear_objects": clear_object_metrics(data, results)}
    write_report({"data": data.root.name, "frames": len(data), **accuracy, **metrics}, args.output)
    print(
        f"{args.output / 'report.html'}: mAP {scores['mean_ap']:.4f}, "
        f"NDS {scores['nd_score']:.4f} on {len(data)} frames"
    )
