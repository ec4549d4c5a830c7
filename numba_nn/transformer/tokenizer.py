"""Text to token ids and back, by the tokenizers library."""

from itertools import groupby
from typing import Any

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.public import Public
from numba_nn.ops.arguments import token_ids
from numba_nn.transformer.chat_template import ChatTemplates
from numba_nn.transformer.text_stream import TextStream


class Tokenizer(Public):
    """A model's `tokenizer`. Special tokens, such as <|endoftext|>, are read from text and written to it."""

    __all__ = "decode", "encode", "encode_chat"

    def __init__(
        self,
        backend: Any,
        vocabulary: int,
        *,
        start: int | None,
        end: int | None,
        verbatim: dict[int, str],
        templates: ChatTemplates,
    ) -> None:
        """`start` is a token to put before every text, and `end` is the eos_token.

        The `verbatim` tokens bypass the library's decoder, which would read their letters as bytes.
        """
        self.end_tokens = () if end is None else (end,)
        self.templates = templates
        self._backend = backend
        self._vocabulary = vocabulary
        self._verbatim = verbatim
        is_added_already = list(backend.encode("").ids)[:1] == [start]
        self._start = [] if start is None or is_added_already else [start]

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The token ids of a text, with the space or the start token that the checkpoint puts before it.

        With `add_special_tokens=False`, it has only the special tokens that the text spells.
        """
        if not isinstance(text, str):
            raise InputError(f"the text must be a string, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"the text is not valid Unicode: character {error.start} is {text[error.start]!r}"
            ) from None
        start = self._start if add_special_tokens else []
        tokens = start + list(self._backend.encode(text, add_special_tokens=bool(add_special_tokens)).ids)
        last = max(tokens, default=0)
        if last >= self._vocabulary:
            raise InputError(
                f"the tokenizer makes token {last} of {self._text([last])!r}, "
                f"but the model has only {self._vocabulary} tokens"
            )
        return tokens

    def encode_chat(self, messages: Any, **keywords: Any) -> list[int]:
        """The token ids that `chat` continues: the messages in the model's chat template, up to the reply's start.

        The `keywords` go to the template. `add_generation_prompt=False` leaves the reply's start out.
        """
        return self.encode(self.templates.render(messages, keywords), add_special_tokens=False)

    def decode(self, tokens: Any) -> str:
        """The text of a list or an array of token ids. An id that only pads the model's table has none."""
        return self._text(token_ids(tokens, self._vocabulary).reshape(-1).tolist())

    def stream(self, earlier: list[int]) -> TextStream:
        """Returns a decoder for the tokens that follow the `earlier` ones."""
        return TextStream(self._text, earlier)

    def __repr__(self) -> str:
        return f"<Tokenizer: {self._vocabulary:,} tokens>"

    def _text(self, tokens: list[int]) -> str:
        parts: list[str] = []
        for is_verbatim, run in groupby(tokens, lambda token: token in self._verbatim):
            if is_verbatim:
                parts.extend(self._verbatim[token] for token in run)
            else:
                parts.append(self._backend.decode(list(run), skip_special_tokens=False))
        return "".join(parts)
