"""New tokens as text, piece by piece. No piece ends inside a character, or has any part of a stop string."""

from collections.abc import Callable, Sequence

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"  # what an incomplete UTF-8 sequence decodes to
_MAX_CHARACTER_BYTES = 4


class TextStream:
    """Decodes tokens that follow `earlier` ones, which count since some tokenizers drop a space at a text's start.

    The library's DecodeStream cannot stand in: it never gives up an incomplete character at the end, and before
    version 1.0 it garbles added tokens that are not ASCII.
    """

    def __init__(self, decode: Callable[[list[int]], str], earlier: list[int]) -> None:
        self._decode = decode
        endings = (earlier[-count:] for count in range(1, _MAX_CHARACTER_BYTES + 1))
        self._context = next((ending for ending in endings if not decode(ending).endswith(_INCOMPLETE)), [])
        self._pending: list[int] = []

    def feed(self, tokens: list[int]) -> str:
        """Returns the text that these tokens complete."""
        piece = self._text_of(self._pending + tokens)
        if len(tokens) > 1 and _INCOMPLETE in piece:  # with byte fallback, one bad byte would spoil its whole run
            return "".join(self.feed([token]) for token in tokens)
        self._pending += tokens
        if not piece or piece.endswith(_INCOMPLETE):
            return ""
        self._context = self._pending
        self._pending = []
        return piece

    def rest(self) -> str:
        """Returns the text that is held back, for the end of the stream."""
        return self._text_of(self._pending)

    def _text_of(self, tokens: list[int]) -> str:
        before = self._decode(self._context)
        whole = self._decode(self._context + tokens)
        return whole[len(before) :] if whole.startswith(before) else self._decode(tokens)


class StopStrings:
    """Passes text on up to the first stop string. It holds back an ending that may turn out to start one."""

    def __init__(self, strings: Sequence[str]) -> None:
        self.is_found = False
        self._strings = strings
        self._held = ""

    def feed(self, piece: str) -> str:
        if self.is_found:
            return ""
        text = self._held + piece
        starts = [text.index(string) for string in self._strings if string in text]
        if starts:
            self.is_found = True
            self._held = ""
            return text[: min(starts)]
        longest = max(map(len, self._strings), default=0)
        endings = range(max(len(text) - longest, 0), len(text))
        cut = next((at for at in endings if any(string.startswith(text[at:]) for string in self._strings)), len(text))
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> str:
        """Returns the text that is held back, for the end of the stream."""
        return self._held
