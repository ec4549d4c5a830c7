"""The numba-fem command."""

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from numba_fem import __version__
from numba_fem.analysis.bench import SIZES, run_bench
from numba_fem.cli_voxels import add_voxel_commands
from numba_fem.deck.command import run_solve
from numba_fem.deck.demo import run_demo
from numba_fem.parallel.mpi import is_anothers_to_report
from numba_fem.parallel.owners import METHODS
from numba_fem.runtime.choice import DEVICE_HELP
from numba_fem.runtime.driver import DriverError
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.hostcheck import run_hostcheck
from numba_fem.runtime.replaying import replay
from numba_fem.runtime.report import findings
from numba_fem.runtime.terminal import keep_output_clean


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="numba-fem", description="Finite elements on a CUDA GPU or the CPU.")
    parser.add_argument("--version", action="version", version=f"numba-fem {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser("info", help="show the devices found and, if a GPU is unusable, why")
    info.set_defaults(run=_info)

    demo = commands.add_parser("demo", help="solve and draw a bundled deck, and check the answer")
    demo.add_argument("folder", nargs="?", type=Path, default="demo", help="where to write the files (default: demo)")
    demo.add_argument("--device", help=DEVICE_HELP)
    demo.set_defaults(run=lambda options: run_demo(options.folder, options.device))

    solve = commands.add_parser(
        "solve",
        help="run the steps of a CalculiX or Abaqus deck, also under mpiexec",
        description="The last step is written to the names given, and each earlier one with -stepN added.",
    )
    solve.add_argument("deck", type=Path, metavar="DECK", help="an .inp file")
    solve.add_argument("-o", "--output", type=Path, help="a .vtu, .vtk or .xdmf file (default: DECK's name with .vtu)")
    solve.add_argument("--plot", type=Path, metavar="IMAGE", help="also draw the result, for example as a .png")
    solve.add_argument("--field", help="what to draw, such as displacement, stress_xx, heat_flux or mode_2")
    solve.add_argument("--device", help=DEVICE_HELP)
    solve.add_argument("--preconditioner", default="auto", help="auto (the default), multigrid, jacobi or direct")
    solve.set_defaults(run=_solve)

    add_voxel_commands(commands)

    bench = commands.add_parser("bench", help="time the distributed product on every rank; run it under mpiexec")
    bench.add_argument(
        "--sizes", nargs="+", type=int, default=SIZES, metavar="N", help="nodes along an edge (default: 30 50 70)"
    )
    bench.add_argument("--partition", choices=METHODS, default="rcb", help="how to share the nodes (default: rcb)")
    bench.add_argument("--device", help="cpu, cuda or cuda:N (default: each rank's GPU if there is one)")
    bench.add_argument("--json", action="store_true", help="print JSON, not tables")
    bench.set_defaults(run=lambda options: run_bench(options.sizes, options.partition, options.device, options.json))

    hostcheck = commands.add_parser("hostcheck", help="check that kernels and the host agree on registered memory")
    hostcheck.add_argument("threads", type=_positive, metavar="THREADS", help="how many run at once, after one alone")
    hostcheck.add_argument("iterations", type=_positive, metavar="ITERATIONS", help="launches in each run")
    hostcheck.add_argument("--device", help=DEVICE_HELP)
    hostcheck.set_defaults(run=lambda options: run_hostcheck(options.threads, options.iterations, options.device))

    launch = commands.add_parser(
        "replay",
        help="launch a kernel as a manifest says, or replay a capture",
        description="Runs the module's code, and writes the files that the manifest names.",
    )
    launch.add_argument("module", metavar="MODULE", help="a PTX or cubin file; or a capture's folder, alone")
    launch.add_argument("kernel", metavar="KERNEL", nargs="?", help="the kernel's name in the module")
    launch.add_argument("manifest", metavar="MANIFEST", nargs="?", help="the file that describes the launch")
    launch.add_argument("--check", action="store_true", help="only validate, with or without a GPU")
    launch.add_argument("--repeats", type=int, default=0, metavar="N", help="time N more launches from the same inputs")
    launch.add_argument("--rtol", type=float, default=0, help="relative tolerance for recorded reals (default: exact)")
    launch.add_argument("--atol", type=float, default=0, help="absolute tolerance for them")
    launch.add_argument("--device", help="cuda or cuda:N")
    launch.set_defaults(run=_replay)

    options = parser.parse_args(arguments)
    try:
        with _warnings_as_lines():
            return 0 if options.run(options) else 1
    except (InputError, ConvergenceError, DriverError, MemoryError, OSError) as error:
        if not is_anothers_to_report(error):
            print(f"numba-fem: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        keep_output_clean()


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"must be a whole number, at least 1, not {text!r}")
    return int(text)


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"numba-fem: warning: {message}", file=sys.stderr)
        yield


def _solve(options: argparse.Namespace) -> bool:
    return run_solve(options.deck, options.output, options.plot, options.field, options.device, options.preconditioner)


def _replay(options: argparse.Namespace) -> bool:
    result = replay(**{name: value for name, value in vars(options).items() if name != "run"})
    print(result)
    return not result.differences


def _info(options: argparse.Namespace) -> bool:
    for name, text in {"numba-fem": __version__, **findings()}.items():
        print(f"{name:<16}{text}")
    return True
