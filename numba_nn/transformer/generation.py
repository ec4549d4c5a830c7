"""The options of a call to generate, and the loop that continues its prompts."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.transformer.config import Config
from numba_nn.transformer.decoder import Decoder
from numba_nn.transformer.race import NOT_FINITE
from numba_nn.transformer.sampling import SamplingSettings
from numba_nn.transformer.text_stream import StopStrings, TextStream

OVERFLOW = "the logits are not finite, since a value inside the model overflowed (float16 does so at 65,504)"

MAX_TOKENS = 50  # by default

_MAX_INVERSE_TEMPERATURE = 1e30
_MAX_PENALTY = 1e6


class GenerationRequest(NamedTuple):
    """The checked options of one call."""

    max_tokens: int
    settings: SamplingSettings
    eos_tokens: tuple[int, ...]
    stop: tuple[str, ...]


def checked_settings(
    config: Config,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float = 1.0,
) -> SamplingSettings:
    temperature = number(temperature, "temperature", 0)
    top_k = 0 if top_k is None else whole_number(top_k, "top_k", 0)
    return SamplingSettings(
        inverse_temperature=min(1 / temperature, _MAX_INVERSE_TEMPERATURE) if temperature else 0.0,
        top_k=top_k if top_k < config.vocabulary else 0,
        top_p=1.0 if top_p is None else number(top_p, "top_p", 0, 1, above=True),
        repetition_penalty=number(repetition_penalty, "repetition_penalty", 1 / _MAX_PENALTY, _MAX_PENALTY),
    )


def checked_request(
    max_tokens: int, settings: SamplingSettings, eos_tokens: tuple[int, ...], stop: Any
) -> GenerationRequest:
    strings = [] if stop is None else [stop] if isinstance(stop, str) else stop
    if not (isinstance(strings, list | tuple | set) and all(isinstance(one, str) and one for one in strings)):
        raise InputError(f"stop must be a string or a list of strings, none of them empty, not {stop!r}")
    return GenerationRequest(
        max_tokens=whole_number(max_tokens, "max_tokens", 0),
        settings=settings,
        eos_tokens=eos_tokens,
        stop=tuple(strings),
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


def require_context(config: Config, length: int, max_tokens: int, name: str) -> None:
    if length + max_tokens > config.context:
        raise InputError(
            f"{name} has a length of {length} and max_tokens is {max_tokens}, but the model's context is "
            f"{config.context} tokens in all; ask for fewer, or let the window slide (slide=True, or --slide)"
        )


class Continuation:
    """The new `tokens` of one prompt. Its text and its stop strings need a `TextStream`."""

    def __init__(self, prompt: list[int], seed: int, request: GenerationRequest, text: TextStream | None) -> None:
        self.prompt = prompt
        self.seed = seed
        self.request = request
        self.tokens: list[int] = []
        self._has_end_token = False
        self._text = text
        self._stops = StopStrings(request.stop)
        self._decoded = 0  # tokens
        self._unread = ""

    @property
    def is_complete(self) -> bool:
        """Whether an end token or a stop string has ended it."""
        return self._has_end_token or self._stops.is_found

    @property
    def has_ended(self) -> bool:
        return self.is_complete or len(self.tokens) == self.request.max_tokens

    def add(self, token: int) -> None:
        if token == NOT_FINITE:
            raise InputError(OVERFLOW)
        if token in self.request.eos_tokens:
            self._has_end_token = True
            return
        self.tokens.append(token)
        if self.request.stop:
            self._unread = self._with_new_tokens()

    def read(self) -> str:
        """Returns the text since the last call. After the end, call it once."""
        assert self._text
        piece = self._with_new_tokens()
        self._unread = ""
        if self.has_ended:
            piece += self._stops.feed(self._text.rest())
            piece += self._stops.rest()
        return piece

    def _with_new_tokens(self) -> str:
        assert self._text
        new = self.tokens[self._decoded :]
        self._decoded = len(self.tokens)
        return self._unread + self._stops.feed(self._text.feed(new))


def continue_texts(decoder: Decoder, texts: Sequence[Continuation], cached: int = 0) -> Iterator[None]:
    """Adds a token to each text, and yields, until all have ended. One that has ended is still computed meanwhile.

    The texts share their settings. The decoder's caches may already hold the first `cached` tokens of a single prompt.
    """
    context = decoder.config.context
    max_tokens = max(text.request.max_tokens for text in texts)
    seeds = [text.seed for text in texts]
    windows = [text.prompt[-context:] for text in texts]
    if not max_tokens:
        return
    if cached:
        decoder.prefill(0, windows[0], cached)
    else:
        decoder.prefill_batch(windows)

    count = 0
    while count < max_tokens:
        for sequence, window in enumerate(windows):
            if len(window) > context:  # a key depends on its token's position, so the kept ones are recomputed
                del window[: -max(context // 2, 1)]
                decoder.prefill(sequence, window)
        steps = min(max_tokens - count, context + 1 - max(map(len, windows)))
        for tokens in decoder.decode(windows, texts[0].request.settings, seeds, count, steps):
            for text, window, token in zip(texts, windows, tokens, strict=True):
                window.append(max(token, 0))
                if not text.has_ended:
                    text.add(token)
            yield
            if all(text.has_ended for text in texts):
                return
        count += steps


def streamed(text: Continuation, steps: Iterator[None], as_tokens: bool) -> Iterator[Any]:
    """Yields the tokens of a text, or its pieces, as the `steps` add them."""
    shown = 0
    for _ in steps:
        if as_tokens:
            yield from text.tokens[shown:]
            shown = len(text.tokens)
        elif piece := text.read():
            yield piece
