"""How both commands read their arguments and lay out their help."""

import argparse
import re
import shutil
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from numba_fem.runtime.files.authorship import as_command, named_by_user
from numba_fem.runtime.version import __version__

_STATUSES = "Exit status: 0 for success, 1 for an error or a failed check, 2 for wrong usage."
_OUTPUT_OPTIONS = "output", "plot"


class Subcommand(Protocol):
    """A subcommand's module. `HELP` has its summary as the first paragraph, and `EXAMPLES` are lists of arguments."""

    NAME: str
    HELP: str
    EXAMPLES: list[str]

    def add_arguments(self, parser: "Parser") -> None: ...

    def run(self, options: argparse.Namespace) -> bool:
        """Returns whether its checks passed."""


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, examples: Sequence[str], **options: Any) -> None:
        lines = (f"  {prog} {example}".rstrip() for example in examples)
        super().__init__(
            prog,
            description=_filled(description),
            epilog="\n".join(["examples:", *lines, "", _filled(_STATUSES)]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or a flag that is added later could break a script
            **options,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse's own takes -1e-2 for a flag

    def add_commands(self, *commands: Subcommand) -> None:
        self.add_argument("--version", action="version", version=f"{self.prog} {__version__}")
        self.set_defaults(run=lambda _: self.exit(2, self.format_help()))
        listed = self.add_subparsers(title="commands", metavar="COMMAND")
        for command in commands:
            summary = command.HELP.partition("\n\n")[0]
            parser = listed.add_parser(command.NAME, help=summary, description=command.HELP, examples=command.EXAMPLES)
            parser.set_defaults(run=partial(_run, self.prog, command, parser))
            command.add_arguments(parser)

    def add_device(self, text: str = "cpu, cuda or cuda:N (default: NUMBA_FEM_DEVICE, else a GPU, else cpu)") -> None:
        self.add_argument("--device", help=text)

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON instead of text")

    def add_rtol(self) -> None:
        self.add_argument("--rtol", type=float, default=1e-8, help="the relative residual to reach (default: 1e-8)")


def _run(program: str, command: Subcommand, parser: Parser, options: argparse.Namespace) -> bool:
    with as_command(f"{program} {command.NAME}"):
        for option in _OUTPUT_OPTIONS:
            path = getattr(options, option, None)
            if path and path is not parser.get_default(option):  # the same name, if given, is another object
                named_by_user(path)
        return command.run(options)


def _filled(text: str) -> str:
    width = min(max(shutil.get_terminal_size().columns - 2, 40), 118)
    return "\n\n".join(textwrap.fill(part, width, break_on_hyphens=False) for part in text.split("\n\n"))
