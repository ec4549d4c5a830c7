"""The flags that numba-nn generate and numba-nn chat share."""

import os
from argparse import Namespace
from typing import Any

from numba_fem.runtime.parser import Parser
from numba_fem.runtime.progress import Progress
from numba_nn.transformer.language_model import LanguageModel
from numba_nn.transformer.loaded_model import BITS
from numba_nn.transformer.model import PRECISIONS, load_any

_SAMPLING = "max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "stop"


class _NotGiven(str):
    """A flag's default, which the model may replace."""


def add_model_flags(parser: Parser, default: str) -> None:
    add = parser.add_argument
    add("--model", default=default, help="a folder, or a name on Hugging Face (default: %(default)s)")
    add("--revision", help="the branch, tag or commit of a model on Hugging Face (default: main)")
    precision = "(default: float32, but a Llama keeps its checkpoint's 16 bits on a GPU)"
    add("--dtype", choices=PRECISIONS, default=_NotGiven("float32"), help=f"the precision {precision}")
    add("--quantize", choices=BITS, help="keep the weights in 8 or 4 bits (default: as --dtype)")
    parser.add_device()


def add_sampling_flags(parser: Parser, source: str = "") -> None:
    """`source` says where defaults come from, ahead of the usual ones."""

    def add(flag: str, kind: type, metavar: str, text: str, default: str) -> None:
        parser.add_argument(flag, type=kind, metavar=metavar, help=f"{text} (default: {source}{default})")

    add("--top-k", int, "K", "draw from the K likeliest tokens", "from all")
    add("--top-p", float, "P", "draw from the fewest that hold P of the probability", "1")
    add("--repetition-penalty", float, "R", "above 1, makes the tokens so far less likely", "1")
    parser.add_argument("--seed", type=int, help="gives the same text each time (default: a random one)")
    stop = r"end before this, such as $'\n\n' in bash for an empty line; repeatable (default: none)"
    parser.add_argument("--stop", action="append", metavar="TEXT", help=stop)


def loaded_model(options: Namespace) -> LanguageModel:
    if "OMP_WAIT_POLICY" not in os.environ:  # threads that spin for longer stall each other when a core is busy
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    dtype = None if isinstance(options.dtype, _NotGiven) else options.dtype
    return load_any(options.model, dtype, options.quantize, options.device, options.revision)


def sampling_options(options: Namespace) -> dict[str, Any]:
    """Returns those that the user gave."""
    return {name: getattr(options, name) for name in _SAMPLING if getattr(options, name) is not None}


def compile_decoding(model: LanguageModel) -> None:
    with Progress(None, "compiling kernels"):
        model.generate([0], 2, stop_at_end=False, slide=True, as_tokens=True)
