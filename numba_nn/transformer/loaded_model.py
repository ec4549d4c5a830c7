"""A checkpoint on a device, and the decoders that calls borrow to run it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.public import Public
from numba_nn.opening import json_object
from numba_nn.transformer.checkpoint import Checkpoint
from numba_nn.transformer.config import Config, with_generation_config
from numba_nn.transformer.decoder import Decoder
from numba_nn.transformer.kv_cache import cache_bytes
from numba_nn.transformer.tokenizer import Tokenizer
from numba_nn.transformer.tokenizer_files import read_tokenizer
from numba_nn.transformer.weights import TransformerWeights

T = TypeVar("T")

BITS = {"int8": 8, "int4": 4}

# A batch that exceeds either limit runs in parts.
_MAX_SEQUENCES = 16
_MAX_CACHE_BYTES = 1 << 31
_DECODERS_KEPT = 3


class Family(Protocol):
    """A module that maps a family's checkpoints to the one transformer."""

    @property
    def MODEL_TYPES(self) -> tuple[str, ...]: ...

    def read_config(self, path: Path) -> Config: ...

    def open_checkpoint(self, folder: Path, config: Config) -> Checkpoint: ...

    def load_weights(
        self, device: Device, config: Config, checkpoint: Checkpoint, dtype: np.dtype[Any], bits: int
    ) -> TransformerWeights: ...


class LoadedModel(Public):
    """A subclass names its `family`."""

    __all__: tuple[str, ...] = "config", "device", "dtype", "tokenizer"
    family: ClassVar[Family]

    def __init__(
        self,
        folder: Path,
        dtype: np.dtype[Any] | None = None,
        quantize: str | None = None,
        device: Device | None = None,
    ) -> None:
        if not (isinstance(folder, Path) and isinstance(device, Device)):
            raise InputError(f"make a model with {type(self).__name__}.load({str(folder)!r})")
        self._folder = folder.absolute()
        self._quantize = quantize
        self._device = device
        generation_file = folder / "generation_config.json"
        self._config = with_generation_config(self.family.read_config(folder / "config.json"), generation_file)
        self._generation_options = json_object(generation_file) if generation_file.exists() else {}
        checkpoint = self.family.open_checkpoint(folder, self._config)
        self._tokenizer = read_tokenizer(folder, self._config.vocabulary)
        self._dtype = self._default_dtype(checkpoint) if dtype is None else dtype
        bits = BITS[quantize] if quantize else 0
        self._weights = self.family.load_weights(device, self._config, checkpoint, self._dtype, bits)
        self._idle: dict[object, Decoder] = {}  # the least recently used first

    def _default_dtype(self, checkpoint: Checkpoint) -> np.dtype[Any]:
        return np.dtype(np.float32)

    def _batches(self, items: Sequence[T], length: int) -> Iterator[Sequence[T]]:
        """Yields the parts that run at once, for sequences of up to `length` tokens."""
        that_fit = _MAX_CACHE_BYTES // cache_bytes(self._device, self._config, self._dtype, length)
        size = min(max(that_fit, 1), _MAX_SEQUENCES)
        return (items[first : first + size] for first in range(0, len(items), size))

    def _new_decoder(self, sequences: int) -> Decoder:
        return Decoder(self._device, self._config, self._weights, dtype=self._dtype, sequences=sequences)

    @contextmanager
    def borrow_decoder(self, sequences: int) -> Iterator[Decoder]:
        """Lends a call an idle decoder, or a new one, for itself alone.

        There is no lock, since the garbage collector may close a stream at any time.
        """
        for key, decoder in self._idle.copy().items():
            if decoder.sequences == sequences and self._idle.pop(key, None) is decoder:
                break
        else:
            decoder = self._new_decoder(sequences)
        try:
            yield decoder
        finally:
            self._idle[object()] = decoder
            for key in list(self._idle)[:-_DECODERS_KEPT]:
                self._idle.pop(key, None)

    @property
    def tokenizer(self) -> Tokenizer:
        """It has `encode(text)`, `encode_chat(messages)` and `decode(tokens)`."""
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

    def __repr__(self) -> str:
        precision = f"{self._dtype} with {self._quantize} weights" if self._quantize else str(self._dtype)
        sizes = f"{self._config.layers} layers, {self._config.width} wide"
        return f"<{type(self).__name__}: {sizes}, {precision}, on {self._device}>"
