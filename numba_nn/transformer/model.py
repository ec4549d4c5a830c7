"""The public GPT2 class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.choice import DeviceLike, get_device
from numba_fem.runtime.device.interop import float_type
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.public import Public
from numba_nn.transformer import gpt2
from numba_nn.transformer.config import Config, with_generation_config
from numba_nn.transformer.decoder import Decoder
from numba_nn.transformer.generation import (
    OVERFLOW,
    GenerationRequest,
    checked_request,
    generate_tokens,
    require_context,
    seeds_for,
)
from numba_nn.transformer.hub import folder_of
from numba_nn.transformer.kv_cache import cache_bytes
from numba_nn.transformer.prompts import is_batch, on_host, prompt_tokens, sequence_of
from numba_nn.transformer.tokenizer import Tokenizer
from numba_nn.transformer.tokenizer_files import read_tokenizer

DEFAULT_MODEL = "openai-community/gpt2"
PRECISIONS = "float32", "float16"
BITS = {"int8": 8, "int4": 4}

# A batch that exceeds either limit runs in parts.
_MAX_SEQUENCES = 16
_MAX_CACHE_BYTES = 1 << 31
_DECODERS_KEPT = 3


class GPT2(Public):
    """A GPT-2 language model of any size. Make one with `GPT2.load`. Threads may share it."""

    __all__ = "config", "device", "dtype", "generate", "load", "logits", "stream", "tokenizer"

    def __init__(self, folder: Path, dtype: np.dtype[Any], quantize: str | None, device: Device) -> None:
        self._folder = folder.absolute()
        self._dtype = dtype
        self._quantize = quantize
        self._device = device
        config = gpt2.read_config(folder / "config.json")
        self._config = with_generation_config(config, folder / "generation_config.json")
        checkpoint = gpt2.open_checkpoint(folder, self._config)
        self._tokenizer = read_tokenizer(folder, self._config.vocabulary)
        self._weights = gpt2.load_weights(device, self._config, checkpoint, dtype, BITS[quantize] if quantize else 0)
        self._idle: dict[object, Decoder] = {}  # the least recently used first

    @classmethod
    def load(
        cls,
        path: FileName = DEFAULT_MODEL,
        *,
        dtype: DTypeLike | None = None,
        quantize: str | None = None,
        device: DeviceLike = None,
        revision: str | None = None,
    ) -> GPT2:
        """From a folder as transformers saves it, or by a name (and `revision`) on the Hugging Face Hub.

        `dtype` is float32 or float16. `quantize` is "int8" or "int4", which keeps the weights in so many bits.

            gpt = GPT2.load("distilbert/distilgpt2", dtype="float16")
        """
        if quantize not in (None, *BITS):
            raise InputError(f'quantize must be None, "int8" or "int4", not {quantize!r}')
        precision = float_type(np.float32 if dtype is None else dtype, PRECISIONS)
        target = get_device(device)  # a wrong device is refused before any download
        return cls(folder_of(path, revision), precision, quantize, target)

    def logits(self, tokens: Any, *, last: bool = False) -> NDArray[np.float32]:
        """For what follows each of a sequence of token ids, (tokens, vocabulary). With `last`, that row alone."""
        ids = sequence_of(tokens, self._config, "tokens")
        if len(ids) > self._config.context:
            raise InputError(f"there are {len(ids)} tokens, but the model's context is {self._config.context}")
        if not ids.size:
            if last:
                raise InputError("there are no tokens, so there is no last one")
            return np.empty((0, self._config.vocabulary), np.float32)
        with self.borrow_decoder(1) as decoder:
            if last:
                decoder.prefill(0, ids)
            result = decoder.last_logits()[0] if last else decoder.all_logits(ids)
        if not np.isfinite(result).all():
            raise InputError(OVERFLOW)
        return result

    def generate(
        self,
        prompt: Any,
        max_tokens: int = 50,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] | None = None,
        stop_at_end: bool = True,
        slide: bool = False,
        as_tokens: bool = False,
    ) -> Any:
        """The text that continues a prompt, which is a string or token ids. A list of prompts gives a list.

        A temperature of 0 takes the likeliest token each time. Otherwise it is drawn from the `top_k` likeliest, and
        among those from the fewest that hold `top_p` of the probability. The end-of-text token stops a text, and is not
        part of it. With `slide`, a full context drops its older half. `as_tokens` gives ids in place of text.

            gpt.generate(["Once upon a time", "In short,"], 20, top_p=0.9, seed=1)
        """
        request = checked_request(self._config, max_tokens, temperature, top_k, top_p, stop_at_end, slide)
        prompt = on_host(prompt)
        tokenizer = None if as_tokens else self.tokenizer
        batched = is_batch(prompt)
        if batched:
            prompts = [self._tokens(one, request, f"prompt {index}") for index, one in enumerate(prompt)]
        else:
            prompts = [self._tokens(prompt, request, "the prompt")]
        seeds = seeds_for(seed, len(prompts))

        results: list[Any] = [[] for _ in prompts]
        length = max(map(len, prompts), default=0) + request.max_tokens
        sequences_that_fit = _MAX_CACHE_BYTES // cache_bytes(self._device, self._config, self._dtype, length)
        batch_size = min(max(sequences_that_fit, 1), _MAX_SEQUENCES)
        for first in range(0, len(prompts), batch_size):
            part = slice(first, first + batch_size)
            for sequence, token in self._generate_tokens(prompts[part], seeds[part], request):
                results[first + sequence].append(token)
        if tokenizer:
            results = [tokenizer.continuation(new, old[-1]) for new, old in zip(results, prompts, strict=True)]
        return results if batched else results[0]

    def stream(
        self,
        prompt: Any,
        max_tokens: int = 50,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_at_end: bool = True,
        slide: bool = False,
        as_tokens: bool = False,
    ) -> Iterator[Any]:
        """The text that continues one prompt, in pieces as they come. No piece ends inside a character.

        The arguments are those of `generate`.

            for piece in gpt.stream("Once upon a time"):
                print(piece, end="", flush=True)
        """
        request = checked_request(self._config, max_tokens, temperature, top_k, top_p, stop_at_end, slide)
        prompt = on_host(prompt)
        if is_batch(prompt) and len(prompt):
            raise InputError("stream takes one prompt; generate takes several")
        ids = self._tokens(prompt, request, "the prompt")
        tokens = (token for _, token in self._generate_tokens([ids], seeds_for(seed, 1), request))
        return tokens if as_tokens else self.tokenizer.pieces(tokens, ids[-1])

    def _tokens(self, prompt: Any, request: GenerationRequest, name: str) -> list[int]:
        ids = prompt_tokens(self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt, self._config, name)
        require_context(self._config, request, len(ids), name)
        return ids

    def _generate_tokens(
        self, prompts: list[list[int]], seeds: list[int], request: GenerationRequest
    ) -> Iterator[tuple[int, int]]:
        with self.borrow_decoder(len(prompts)) as decoder:
            yield from generate_tokens(decoder, prompts, seeds, request)

    @contextmanager
    def borrow_decoder(self, sequences: int) -> Iterator[Decoder]:
        """Lends a call an idle decoder, or a new one, for itself alone.

        There is no lock, since the garbage collector may close a stream at any time.
        """
        for key, decoder in self._idle.copy().items():
            if decoder.sequences == sequences and self._idle.pop(key, None) is decoder:
                break
        else:
            decoder = Decoder(self._device, self._config, self._weights, dtype=self._dtype, sequences=sequences)
        try:
            yield decoder
        finally:
            self._idle[object()] = decoder
            for key in list(self._idle)[:-_DECODERS_KEPT]:
                self._idle.pop(key, None)

    @property
    def tokenizer(self) -> Tokenizer:
        """It has `encode(text)` and `decode(tokens)`."""
        if self._tokenizer is None:
            raise InputError(
                f"{self._folder} has no tokenizer.json or vocab.json. In Python, pass token ids and as_tokens=True"
            )
        return self._tokenizer

    @property
    def config(self) -> Config:
        """Its sizes: `layers`, `heads`, `width`, `context` and `vocabulary`."""
        return self._config

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision that it computes in."""
        return self._dtype

    @property
    def device(self) -> Device:
        """Where it runs. It prints as its name, and equals that."""
        return self._device

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads the folder again."""
        return _reloaded, (self._folder, self._dtype, self._quantize, self._device.name)

    def __repr__(self) -> str:
        precision = f"{self._dtype} with {self._quantize} weights" if self._quantize else str(self._dtype)
        return f"<GPT2: {self._config.layers} layers, {self._config.width} wide, {precision}, on {self._device}>"


def _reloaded(folder: Path, dtype: np.dtype[Any], quantize: str | None, device: str) -> GPT2:
    return GPT2.load(folder, dtype=dtype, quantize=quantize, device=device)
