"""Text to token ids and back, by the tokenizers library."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.public import Public
from numba_nn.ops.arguments import token_ids

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"  # what an incomplete UTF-8 sequence decodes to


class Tokenizer(Public):
    """A model's `tokenizer`. Special tokens, such as <|endoftext|>, are read from text and written to it."""

    __all__ = "decode", "encode"

    def __init__(self, backend: Any, vocabulary: int, *, start: int | None, added: dict[int, str]) -> None:
        """`start` is a token to put before every text, and `added` has the text of each token that is matched whole."""
        self._backend = backend
        self._vocabulary = vocabulary
        self._verbatim = {token: text for token, text in added.items() if not text.isascii()}
        is_added_already = list(backend.encode("").ids)[:1] == [start]
        self._start = [] if start is None or is_added_already else [start]

    def encode(self, text: str) -> list[int]:
        """The token ids of a text, with the space or the start token that the checkpoint puts before it."""
        if not isinstance(text, str):
            raise InputError(f"the text must be a string, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"the text is not valid Unicode: character {error.start} is {text[error.start]!r}"
            ) from None
        tokens = self._start + list(self._backend.encode(text).ids)
        last = max(tokens, default=0)
        if last >= self._vocabulary:
            raise InputError(
                f"the tokenizer makes token {last} of {self._text([last])!r}, "
                f"but the model has only {self._vocabulary} tokens"
            )
        return tokens

    def decode(self, tokens: Any) -> str:
        """The text of a list or an array of token ids."""
        return self._text(token_ids(tokens, self._vocabulary).reshape(-1).tolist())

    def __repr__(self) -> str:
        return f"<Tokenizer: {self._vocabulary:,} tokens>"

    def _text(self, tokens: list[int]) -> str:
        """Decodes tokens. Non-ASCII added tokens bypass the library, which would read their letters as bytes."""
        parts: list[str] = []
        for is_verbatim, run in groupby(tokens, lambda token: token in self._verbatim):
            if is_verbatim:
                parts.extend(self._verbatim[token] for token in run)
            else:
                parts.append(self._backend.decode(list(run), skip_special_tokens=False))
        return "".join(parts)

    def continuation(self, tokens: list[int], after: int) -> str:
        """Returns the text of tokens that follow the token `after`."""
        return self._text_after(self._context([after]), tokens)

    def _context(self, tokens: list[int]) -> list[int]:
        """Returns the tokens as context for decoding, or none if they end inside a character."""
        return [] if self._text(tokens).endswith(_INCOMPLETE) else tokens

    def _text_after(self, earlier: list[int], tokens: list[int]) -> str:
        """Decodes with `earlier` as context, since some tokenizers drop a space at the start of a text."""
        return self._text(earlier + tokens)[len(self._text(earlier)) :]

    def pieces(self, tokens: Iterable[int], after: int) -> Iterator[str]:
        """Yields the `continuation` in pieces, each as soon as its characters are complete.

        The library's DecodeStream would give another text: it garbles non-ASCII added tokens, and never yields an
        incomplete character at the end.
        """
        context = self._context([after])
        pending: list[int] = []
        for token in tokens:
            pending.append(token)
            piece = self._text_after(context, pending)
            if piece and not piece.endswith(_INCOMPLETE):
                yield piece
                context = pending
                pending = []
        rest = self._text_after(context, pending)
        if rest:
            yield rest
