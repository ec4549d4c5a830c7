"""Text to token ids and back, by the tokenizers library."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.public import Public
from numba_nn.ops.arguments import token_ids

_BROKEN = "\N{REPLACEMENT CHARACTER}"  # what the first bytes of a character decode to


class Tokenizer(Public):
    """A model's `tokenizer`. Special tokens, such as <|endoftext|>, are read from text and written to it."""

    __all__ = "decode", "encode"

    def __init__(self, inner: Any, vocabulary: int, *, start: int | None, added: dict[int, str]) -> None:
        """`start` is a token to put before every text, and `added` has the text of each token that is matched whole."""
        self._inner = inner
        self._vocabulary = vocabulary
        self._verbatim = {token: text for token, text in added.items() if not text.isascii()}
        is_added_already = list(inner.encode("").ids)[:1] == [start]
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
        tokens = self._start + list(self._inner.encode(text).ids)
        if (last := max(tokens, default=0)) >= self._vocabulary:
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
        """The library would take an added token's accented letters for the names of bytes."""
        return "".join(
            "".join(self._verbatim[token] for token in run)
            if is_verbatim
            else self._inner.decode(list(run), skip_special_tokens=False)
            for is_verbatim, run in groupby(tokens, self._verbatim.__contains__)
        )

    def continuation(self, tokens: list[int], after: int) -> str:
        """The text of tokens that follow the token `after`."""
        return self._text_after(self._whole([after]), tokens)

    def _whole(self, tokens: list[int]) -> list[int]:
        return [] if self._text(tokens).endswith(_BROKEN) else tokens

    def _text_after(self, earlier: list[int], tokens: list[int]) -> str:
        """Some tokenizers drop a space at the start of what they decode."""
        return self._text(earlier + tokens)[len(self._text(earlier)) :]

    def pieces(self, tokens: Iterable[int], after: int) -> Iterator[str]:
        """The `continuation`, as soon as its characters are whole."""
        told = self._whole([after])
        waiting: list[int] = []
        for token in tokens:
            waiting.append(token)
            piece = self._text_after(told, waiting)
            if piece and not piece.endswith(_BROKEN):
                yield piece
                told = waiting
                waiting = []
        if rest := self._text_after(told, waiting):
            yield rest
