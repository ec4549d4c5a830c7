"""The numba-nn command."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.terminal import keep_output_clean
from numba_nn import __version__
from numba_nn.mlp.bench import run_bench
from numba_nn.ops.arguments import PRECISIONS


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="numba-nn", description="Neural networks on a CUDA GPU or the CPU.")
    parser.add_argument("--version", action="version", version=f"numba-nn {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "check and time an MLP on each batch of a payload, and print the figures as JSON"
    mlp = commands.add_parser("mlp", help=summary, description=summary)
    mlp.add_argument("payload", nargs="?", type=Path, help="a JSON file of layers and batches (default: an example)")
    mlp.add_argument("--dtype", choices=PRECISIONS, default="float32", help="the precision (default: float32)")
    mlp.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    mlp.set_defaults(run=lambda options: print(json.dumps(run_bench(options.payload, options.dtype, options.device))))

    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (InputError, MemoryError, OSError) as error:
        print(f"numba-nn: {error}", file=sys.stderr)
        return 1
    finally:
        keep_output_clean()
    return 0
