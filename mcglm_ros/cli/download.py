"""Fetch a public checkpoint or nuScenes-mini from its publisher, and print where it is."""

import sys
from argparse import ArgumentParser, Namespace

from mcglm_ros.cli import arguments
from mcglm_ros.downloads import CATALOGUE, default_cache, fetch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", type=arguments.one_of(CATALOGUE), help=", ".join(CATALOGUE))
    parser.add_argument("--cache", type=arguments.path, help="the folder to keep it in (default: ~/.cache/mcglm)")


def run(args: Namespace) -> None:
    if args.name is None:
        for name, download in CATALOGUE.items():
            print(f"{name}\n  {download.url}\n  {download.licence}")
        return
    print(f"Licence: {CATALOGUE[args.name].licence}", file=sys.stderr)
    print(fetch(CATALOGUE[args.name], args.cache or default_cache()))
