"""numba-fem replay."""

from argparse import Namespace

from numba_fem.runtime.parser import Parser
from numba_fem.runtime.replay.replaying import replay

NAME = "replay"
HELP = """Launch a kernel as a manifest says, or replay a capture.

It runs the module's code on a GPU, writes the files that the manifest names, and fails if a result differs from the
recorded one."""
EXAMPLES = ["bug --repeats 20", "blur.ptx blur launch.txt --check"]


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("module", metavar="MODULE", help="a PTX or cubin file; or a capture's folder, alone")
    add("kernel", metavar="KERNEL", nargs="?", help="the kernel's name in the module (default: the capture's)")
    add("manifest", metavar="MANIFEST", nargs="?", help="the file that describes the launch (default: the capture's)")
    add("--check", action="store_true", help="only validate, with or without a GPU")
    add("--repeats", type=int, default=0, metavar="N", help="time N more launches from the same inputs (default: 0)")
    add("--rtol", type=float, default=0, help="the relative tolerance for recorded reals (default: 0, bit for bit)")
    add("--atol", type=float, default=0, help="the absolute tolerance for them (default: 0)")
    parser.add_device("cuda or cuda:N (default: NUMBA_FEM_DEVICE, else the first GPU)")


def run(options: Namespace) -> bool:
    result = replay(
        options.module,
        options.kernel,
        options.manifest,
        check=options.check,
        repeats=options.repeats,
        rtol=options.rtol,
        atol=options.atol,
        device=options.device,
    )
    print(result)
    return not result.differences
