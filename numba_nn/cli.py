"""The numba-nn command."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numba_fem.runtime.choice import DEVICE_HELP
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.terminal import keep_output_clean
from numba_nn import __version__
from numba_nn.gpt2 import model
from numba_nn.gpt2.command import run_generate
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
    mlp.set_defaults(run=lambda options: print(json.dumps(run_bench(options.payload, options.dtype, options.device))))

    summary = "continue a prompt with GPT-2, and print the text as it comes"
    generate = commands.add_parser("generate", help=summary, description=summary)
    _add_generating_options(generate)
    generate.set_defaults(run=_generate)

    for command in mlp, generate:
        command.add_argument("--device", help=DEVICE_HELP)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except BrokenPipeError:  # the reader has had enough, and Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (InputError, MemoryError, OSError) as error:
        print(f"numba-nn: {error}", file=sys.stderr)
        return 1
    finally:
        keep_output_clean()
    return 0


def _add_generating_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("prompt", help="the text to continue, which may be empty")
    add("--model", default=model.DEFAULT_MODEL, help="a folder, or a name on Hugging Face (default: %(default)s)")
    add("--revision", help="the branch, tag or commit of a model on Hugging Face")
    add("--max-tokens", type=int, default=50, metavar="N", help="the most new tokens (default: 50)")
    add("--temperature", type=float, default=1.0, metavar="T", help="0 takes the likeliest token (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the fewest tokens that hold P of the probability")
    add("--seed", type=int, help="gives the same text each time")
    add("--no-stop", action="store_true", help="go on past the end-of-text token")
    add("--slide", action="store_true", help="go on past the context length, dropping its older half")
    add("--dtype", choices=model.PRECISIONS, default="float32", help="float16 is for a GPU (default: float32)")
    add("--quantize", choices=model.BITS, help="keep the weights in 8 or 4 bits")


def _generate(options: argparse.Namespace) -> None:
    def chosen(*names: str) -> dict[str, Any]:
        return {name: getattr(options, name) for name in names}

    if "OMP_WAIT_POLICY" not in os.environ:  # threads that spin for longer stall each other when a core is busy
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    gpt = model.GPT2.load(options.model, **chosen("dtype", "quantize", "device", "revision"))
    sampling = chosen("max_tokens", "temperature", "top_k", "top_p", "seed", "slide")
    run_generate(gpt, options.prompt, stop_at_end=not options.no_stop, **sampling)
