"""numba-fem info."""

from argparse import Namespace

from numba_fem.runtime.device.report import findings
from numba_fem.runtime.parser import Parser
from numba_fem.runtime.version import __version__

NAME = "info"
HELP = "Show the versions, the devices and, if a GPU is unusable, why."
EXAMPLES = [""]


def add_arguments(parser: Parser) -> None:
    """The command takes no arguments."""


def run(options: Namespace) -> bool:
    for name, text in {"numba-fem": __version__, **findings()}.items():
        print(f"{name:<16}{text}")
    return True
