"""The numba-fem command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from numba_fem import __version__
from numba_fem.analysis.demo import run_demo
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.report import findings


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="numba-fem", description="Finite elements on a CUDA GPU or the CPU.")
    parser.add_argument("--version", action="version", version=f"numba-fem {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser("info", help="show the devices found and, if a GPU is unusable, why")
    info.set_defaults(run=_info)

    demo = commands.add_parser("demo", help="solve a pressurised pipe from a mesh file and check the answer")
    demo.add_argument("folder", nargs="?", type=Path, default="demo", help="where to write the files (default: demo)")
    demo.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    demo.set_defaults(run=lambda options: run_demo(options.folder, options.device))

    options = parser.parse_args(arguments)
    try:
        return 0 if options.run(options) else 1
    except (InputError, ConvergenceError, OSError) as error:
        print(f"numba-fem: {error}", file=sys.stderr)
        return 1


def _info(options: argparse.Namespace) -> bool:
    for name, text in {"numba-fem": __version__, **findings()}.items():
        print(f"{name:<16}{text}")
    return True
