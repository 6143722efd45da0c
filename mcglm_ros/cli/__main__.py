"""The entry point of `mcglm` and of `python -m mcglm_ros.cli`."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from mcglm_ros.allocator import keep_freed_memory
from mcglm_ros.cli import bag, bench, calibrate, detect, download, evaluate, fit, simulate, train
from mcglm_ros.errors import InputError, describe


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mcglm", description="CenterPoint with a calibrated covariance on every box.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (detect, fit, calibrate, evaluate, bag, simulate, train, download, bench):
        command = commands.add_parser(
            module.__name__.rsplit(".", 1)[1], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    keep_freed_memory()
    logging.basicConfig(format="mcglm: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files go and partial sums are saved
    try:
        args.run(args)
    except (InputError, OSError, ModuleNotFoundError) as error:
        print(f"mcglm: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mcglm: interrupted", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
