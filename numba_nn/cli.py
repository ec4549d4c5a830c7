"""The numba-nn command. Each subcommand is a module with its flags and a `run` function."""

from collections.abc import Sequence

from numba_fem.runtime.parser import Parser
from numba_fem.runtime.terminal import exit_status
from numba_nn.mlp import command as mlp
from numba_nn.transformer import chat_command as chat
from numba_nn.transformer import command as generate


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser("numba-nn", "Neural networks on a CUDA GPU or the CPU.", ["mlp", "generate --help", "chat"])
    parser.add_commands(mlp, generate, chat)
    return exit_status(parser, arguments)
