"""numba-nn generate."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator

from numba_fem.runtime.parser import Parser
from numba_nn.transformer import command_options
from numba_nn.transformer.generation import MAX_TOKENS, streamed
from numba_nn.transformer.model import DEFAULT_GPT2, DEFAULT_LLAMA

NAME = "generate"
HELP = """Continue a prompt with GPT-2, Llama, SmolLM2 or Qwen.

The text goes to stdout as it comes, and its speed to stderr. A model from Hugging Face is downloaded on first use."""
EXAMPLES = ['"The bridge over the valley" --top-p 0.9', f'"A truss is" --model {DEFAULT_LLAMA} --stop .']


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("prompt", metavar="PROMPT", help="the text to continue, which may be empty")
    command_options.add_model_flags(parser, DEFAULT_GPT2)
    add("--max-tokens", type=int, default=MAX_TOKENS, metavar="N", help="the most new tokens (default: %(default)s)")
    add("--temperature", type=float, default=1.0, metavar="T", help="0 takes the likeliest token (default: 1)")
    command_options.add_sampling_flags(parser)
    add("--no-stop", action="store_true", help="go on past the model's end tokens")
    add("--slide", action="store_true", help="go on past the context length, dropping its older half")


def run(options: Namespace) -> bool:
    model = command_options.loaded_model(options)
    (text,) = model.continuations(
        {"the prompt": options.prompt},
        stop_at_end=not options.no_stop,
        slide=options.slide,
        **command_options.sampling_options(options),
    )
    command_options.compile_decoding(model)  # or that would count against the speed
    arrivals: list[float] = []

    def timed_steps() -> Iterator[None]:
        for _ in model.steps([text]):
            arrivals.append(time.perf_counter() - started)
            yield

    _show(options.prompt)
    started = time.perf_counter()
    try:
        for piece in streamed(text, timed_steps(), as_tokens=False):
            _show(piece)
    finally:
        _show("\n")
    print(f"{model.device.model}: {_speed(arrivals[: len(text.tokens)])}", file=sys.stderr)
    return True


def _show(text: str) -> None:
    print(text, end="", flush=True)


def _speed(arrivals: list[float]) -> str:
    """Reports the time to the first token, which includes the prefill, and the rate after it."""
    if len(arrivals) < 2:
        return f"1 token, {1 / arrivals[0]:,.1f} tokens/s" if arrivals else "0 tokens, 0 tokens/s"
    rate = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])
    return f"{len(arrivals):,} tokens, the first after {arrivals[0]:.3f} s, then {rate:,.1f} tokens/s"
