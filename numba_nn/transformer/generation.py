"""The options of a call to generate, and the loop that continues its prompts."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.transformer.config import Config
from numba_nn.transformer.decoder import Decoder
from numba_nn.transformer.race import NOT_FINITE
from numba_nn.transformer.sampling import Settings

OVERFLOW = "the logits are not finite, since a value inside the model overflowed (float16 does so at 65,504)"

_MAX_INVERSE_TEMPERATURE = 1e30


class GenerationRequest(NamedTuple):
    """The checked options of one call."""

    max_tokens: int
    settings: Settings
    eos_tokens: tuple[int, ...]
    slide: bool


def checked_request(
    config: Config,
    max_tokens: int,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
    stop_at_end: bool,
    slide: bool,
) -> GenerationRequest:
    temperature = number(temperature, "temperature", 0)
    inverse_temperature = min(1 / temperature, _MAX_INVERSE_TEMPERATURE) if temperature else 0.0
    top_k = 0 if top_k is None else whole_number(top_k, "top_k", 0)
    if top_k >= config.vocabulary:
        top_k = 0  # which keeps all tokens
    top_p = 1.0 if top_p is None else number(top_p, "top_p", 0, 1, above=True)
    return GenerationRequest(
        max_tokens=whole_number(max_tokens, "max_tokens", 0),
        settings=Settings(inverse_temperature=inverse_temperature, top_k=top_k, top_p=top_p),
        eos_tokens=config.eos_tokens if stop_at_end else (),
        slide=bool(slide),
    )


def seeds_for(seed: Any, prompts: int) -> list[int]:
    """Returns a seed for each prompt, wrapped into the range of int64."""
    if hasattr(seed, "tolist"):
        seed = seed.tolist()
    seeds = list(seed) if isinstance(seed, list | tuple | range) else [seed] * prompts
    if len(seeds) != prompts:
        raise InputError(f"there are {len(seeds)} seeds for {prompts} prompts")
    numbers = [secrets.randbits(64) if one is None else whole_number(one, "seed", 0) for one in seeds]
    return [(one + 2**63) % 2**64 - 2**63 for one in numbers]


def require_context(config: Config, request: GenerationRequest, length: int, name: str) -> None:
    if not request.slide and length + request.max_tokens > config.context:
        raise InputError(
            f"{name} has a length of {length} and max_tokens is {request.max_tokens}, but the model's context is "
            f"{config.context} tokens in all; ask for fewer, or let the window slide (slide=True, or --slide)"
        )


def generate_tokens(
    decoder: Decoder, prompts: Sequence[list[int]], seeds: Sequence[int], request: GenerationRequest
) -> Iterator[tuple[int, int]]:
    """Yields each new token as (sequence, token). A sequence that has ended is still computed until all have."""
    context = decoder.config.context
    count = 0
    ended = set()
    windows = [prompt[-context:] for prompt in prompts]
    while count < request.max_tokens:
        if not count:
            decoder.prefill_batch(windows)
        for sequence, window in enumerate(windows):
            if len(window) > context:  # a key depends on its token's position, so the kept ones are recomputed
                del window[: -max(context // 2, 1)]
                decoder.prefill(sequence, window)
        steps = min(request.max_tokens - count, context + 1 - max(map(len, windows)))
        for tokens in decoder.decode(windows, request.settings, seeds, count, steps):
            for sequence, token in enumerate(tokens):
                windows[sequence].append(max(token, 0))
                if token in request.eos_tokens:
                    ended.add(sequence)
                elif sequence not in ended:
                    if token == NOT_FINITE:
                        raise InputError(OVERFLOW)
                    yield sequence, token
            if len(ended) == len(windows):
                return
        count += steps
