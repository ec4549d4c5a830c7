"""numba-nn generate."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from numba_fem.runtime.parser import Parser
from numba_fem.runtime.progress import Progress
from numba_nn.transformer.model import BITS, DEFAULT_MODEL, GPT2, PRECISIONS
from numba_nn.transformer.prompts import prompt_tokens

NAME = "generate"
HELP = """Continue a prompt with GPT-2.

The text goes to stdout as it comes, and its speed to stderr. A model from Hugging Face is downloaded on first use."""
EXAMPLES = ['"The bridge over the valley" --top-p 0.9', '"Hello" --model distilbert/distilgpt2 --temperature 0']


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("prompt", metavar="PROMPT", help="the text to continue, which may be empty")
    add("--model", default=DEFAULT_MODEL, help="a folder, or a name on Hugging Face (default: %(default)s)")
    add("--revision", help="the branch, tag or commit of a model on Hugging Face (default: main)")
    add("--max-tokens", type=int, default=50, metavar="N", help="the most new tokens (default: 50)")
    add("--temperature", type=float, default=1.0, metavar="T", help="0 takes the likeliest token (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens (default: from all)")
    add("--top-p", type=float, metavar="P", help="draw from the fewest that hold P of the probability (default: 1)")
    add("--seed", type=int, help="gives the same text each time (default: a random one)")
    add("--no-stop", action="store_true", help="go on past the end-of-text token")
    add("--slide", action="store_true", help="go on past the context length, dropping its older half")
    add("--dtype", choices=PRECISIONS, default="float32", help="float16 is for a GPU (default: float32)")
    add("--quantize", choices=BITS, help="keep the weights in 8 or 4 bits (default: as --dtype)")
    parser.add_device()


def run(options: Namespace) -> bool:
    if "OMP_WAIT_POLICY" not in os.environ:  # threads that spin for longer stall each other when a core is busy
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    gpt = GPT2.load(
        options.model, dtype=options.dtype, quantize=options.quantize, device=options.device, revision=options.revision
    )
    _generate(
        gpt,
        options.prompt,
        max_tokens=options.max_tokens,
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        seed=options.seed,
        stop_at_end=not options.no_stop,
        slide=options.slide,
    )
    return True


def _generate(gpt: GPT2, prompt: str, **options: Any) -> None:
    ids = prompt_tokens(gpt.tokenizer.encode(prompt), gpt.config, "the prompt")
    tokens = gpt.stream(ids, as_tokens=True, **options)
    arrivals: list[float] = []
    with Progress(None, "compiling kernels"):  # or compiling the decode step would count against its speed
        gpt.generate(ids[:1], 2, stop_at_end=False, slide=True, as_tokens=True)

    def timed() -> Iterator[int]:
        for token in tokens:
            arrivals.append(time.perf_counter() - started)
            yield token

    _show(prompt)
    started = time.perf_counter()
    try:
        for piece in gpt.tokenizer.pieces(timed(), ids[-1]):
            _show(piece)
    finally:
        _show("\n")
    print(f"{gpt.device.model}: {_speed(arrivals)}", file=sys.stderr)


def _show(text: str) -> None:
    print(text, end="", flush=True)


def _speed(arrivals: list[float]) -> str:
    """Reports the time to the first token, which includes the prefill, and the rate after it."""
    if len(arrivals) < 2:
        return f"1 token, {1 / arrivals[0]:,.1f} tokens/s" if arrivals else "0 tokens, 0 tokens/s"
    rate = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])
    return f"{len(arrivals):,} tokens, the first after {arrivals[0]:.3f} s, then {rate:,.1f} tokens/s"
