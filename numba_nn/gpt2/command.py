"""`numba-nn generate`: the text goes to stdout as it comes, and its speed to stderr."""

import sys
import time
from collections.abc import Iterator
from typing import Any

from numba_fem.runtime.progress import Progress
from numba_nn.gpt2.model import GPT2
from numba_nn.gpt2.prompts import prompt_tokens


def run_generate(gpt: GPT2, prompt: str, **options: Any) -> None:
    ids = prompt_tokens(gpt.tokenizer.encode(prompt), gpt.config, "the prompt")
    tokens, arrivals = gpt.stream(ids, as_tokens=True, **options), list[float]()
    with Progress(None, "compiling kernels"):  # those of a step, which would otherwise count against its speed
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
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)


def _speed(arrivals: list[float]) -> str:
    """The first token also waits for the pass over the prompt."""
    if len(arrivals) < 2:
        return f"1 token, {1 / arrivals[0]:,.1f} tokens/s" if arrivals else "0 tokens, 0 tokens/s"
    rate = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])
    return f"{len(arrivals):,} tokens, the first after {arrivals[0]:.3f} s, then {rate:,.1f} tokens/s"
