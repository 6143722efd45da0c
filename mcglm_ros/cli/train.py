"""Train the small CenterPoint, or fine-tune a pillar model. An interrupted run resumes."""

from argparse import ArgumentParser, Namespace

from mcglm_ros.cli import arguments
from mcglm_ros.cli.arguments import number


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "roots",
        nargs="*",
        type=arguments.path,
        metavar="ROOT",
        help="labelled data in the nuScenes layout; with none, simulation alone",
    )
    parser.add_argument("--output", "-o", type=arguments.path, required=True, help="the model, a .safetensors file")
    parser.add_argument(
        "--backgrounds",
        nargs="+",
        default=[],
        type=arguments.path,
        metavar="FOLDER",
        help="real clouds with point classes and no boxes",
    )
    arguments.add_scene_options(parser)
    arguments.add_model_options(parser, "none, train from scratch; 'bundled' fine-tunes the bundled model")
    parser.add_argument("--steps", type=number(int, 1), default=16_000, help="default: %(default)s")
    parser.add_argument(
        "--batch-size", type=number(int, 1, 1024), default=16, help="crops a step and process (default: %(default)s)"
    )
    parser.add_argument(
        "--crop-cells",
        type=int,
        choices=(32, 48, 64),
        default=32,
        help="a crop's side, in cells of the head's map (default: %(default)s)",
    )
    parser.add_argument(
        "--learning-rate", type=number(float, 1e-7, 1), help="default: 0.008 from scratch, 0.001 when fine-tuning"
    )
    parser.add_argument(
        "--simulated-share", type=number(float, 0, 1), default=0.625, help="of the scenes (default: %(default)s)"
    )
    parser.add_argument("--seed", type=number(int, 0), default=0)


def run(args: Namespace) -> None:
    from mcglm_ros.centerpoint.model_file import save_model, weights_hash
    from mcglm_ros.data.nuscenes import NuScenes
    from mcglm_ros.devices import choose_device, process_group
    from mcglm_ros.errors import InputError
    from mcglm_ros.training.recipe import Recipe
    from mcglm_ros.training.scenes import RealScenes
    from mcglm_ros.training.trainer import new_model, train

    if args.output.suffix != ".safetensors":
        raise InputError("--output must end in .safetensors")
    arguments.check_output(args.output, args.model)
    fine_tuning, args.model = bool(args.model), None if args.model == "bundled" else args.model
    model = arguments.open_model(args) if fine_tuning else new_model(args.seed).to(choose_device(args.device))
    datasets = [NuScenes(root, scenes=args.scenes, exclude=args.exclude) for root in args.roots]
    if datasets and not any(datasets):
        raise InputError("the inputs hold no frames in the chosen scenes")
    real = RealScenes(datasets, args.backgrounds, model.config)
    recipe = Recipe(
        args.steps,
        args.batch_size,
        args.learning_rate or (1e-3 if fine_tuning else 8e-3),
        args.simulated_share,
        args.seed,
        fine_tuning,
        args.crop_cells,
    )
    job = [
        weights_hash(model),
        [str(path.resolve()) for path in args.roots + args.backgrounds],
        args.scenes,
        args.exclude,
    ]
    checkpoint = args.output.with_name(f"{args.output.name}.checkpoint")
    with process_group(model.device) as group:
        model = train(model, real, recipe, checkpoint, job, group)
    if group.rank == 0:
        save_model(model, args.output)
        checkpoint.unlink(missing_ok=True)
        print(
            f"{args.output}: trained for {args.steps} steps. "
            f"Next: mcglm fit INPUT --model {args.output} --output FACTORS"
        )
