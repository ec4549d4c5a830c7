"""Replies to messages, and a conversation that keeps its KV cache from turn to turn."""

from collections.abc import Generator, Iterator
from typing import Any

from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.public import Public
from numba_nn.transformer.chat_template import Message, checked_messages
from numba_nn.transformer.config import Config
from numba_nn.transformer.decoder import Decoder
from numba_nn.transformer.generation import (
    Continuation,
    checked_request,
    checked_settings,
    continue_texts,
    seeds_for,
    streamed,
)
from numba_nn.transformer.prompts import common_length
from numba_nn.transformer.sampling import SamplingSettings
from numba_nn.transformer.tokenizer import Tokenizer

MAX_REPLY_TOKENS = 2048  # unless max_tokens is given: a small model may repeat itself without end

_ASK_FOR_SAMPLING = {"temperature", "top_k", "top_p"}


def chat_settings(config: Config, suggested: dict[str, Any], **options: Any) -> SamplingSettings:
    """Takes each option that is None from `suggested`, which is the checkpoint's generation_config.json.

    The likeliest token is taken, unless that file has do_sample or an option asks for sampling.
    """
    given = {name: value for name, value in options.items() if value is not None}
    defaults = {name: suggested[name] for name in options.keys() - given.keys() if suggested.get(name) is not None}
    if not (suggested.get("do_sample") or given.keys() & _ASK_FOR_SAMPLING):
        defaults["temperature"] = 0
    try:
        checked_settings(config, **defaults)
    except InputError as error:
        raise InputError(f"cannot use the checkpoint's generation_config.json: {error}") from None
    return checked_settings(config, **defaults, **given)


class _OpenEndedReply(Continuation):
    """Warns if it is cut short, since the user has set no limit."""

    def add(self, token: int) -> None:
        super().add(token)
        if self.has_ended and not self.is_complete:
            is_full = len(self.tokens) < MAX_REPLY_TOKENS
            cause = "the model's context is full" if is_full else "a larger max_tokens lets it go on"
            warn(f"the reply was cut after {len(self.tokens):,} tokens: {cause}")


class Replier:
    """The checked options of a chat."""

    def __init__(
        self,
        config: Config,
        tokenizer: Tokenizer,
        *,
        max_tokens: int | None,
        settings: SamplingSettings,
        stop: Any,
        keywords: dict[str, Any],
    ) -> None:
        tokenizer.templates.chosen(keywords)
        limit = MAX_REPLY_TOKENS if max_tokens is None else max_tokens
        self._request = checked_request(limit, settings, config.eos_tokens + tokenizer.end_tokens, stop)
        self._is_open_ended = max_tokens is None
        self._context = config.context
        self._tokenizer = tokenizer
        self._keywords = keywords

    def reply_to(self, messages: Any, seed: int) -> Continuation:
        """Returns a reply that has no tokens yet."""
        prompt = self._tokenizer.encode_chat(messages, **self._keywords)
        if not prompt:
            raise InputError("the chat template makes no text of these messages")
        room = self._context - len(prompt)
        needed = 1 if self._is_open_ended else self._request.max_tokens
        if room < needed:
            raise InputError(
                f"the model's context of {self._context:,} tokens is full: the messages take {len(prompt):,}, and the "
                f"reply needs {'at least one' if self._is_open_ended else f'max_tokens = {needed:,}'}"
            )
        request = self._request._replace(max_tokens=min(self._request.max_tokens, room))
        kind = _OpenEndedReply if self._is_open_ended else Continuation
        return kind(prompt, seed, request, self._tokenizer.stream([]))


class Conversation(Public):
    """A chat that keeps its messages and its KV cache. Make one with a model's `conversation`. It is for one thread."""

    __all__ = "messages", "send", "stream"

    def __init__(self, decoder: Decoder, replier: Replier, system: str | None, seed: int | None) -> None:
        self._decoder = decoder
        self._replier = replier
        self._messages: list[Message] = [] if system is None else [{"role": "system", "content": system}]
        self._seed = seed
        self._cached: list[int] = []  # the tokens whose keys and values the decoder holds
        self._turn: Generator[str, None, None] | None = None

    @property
    def messages(self) -> list[Message]:
        """The list of all messages so far. Edit it freely: a turn computes only what follows the first change."""
        return self._messages

    @messages.setter
    def messages(self, messages: list[Message]) -> None:
        self._messages = list(messages)

    def send(self, message: str | Message) -> str:
        """The reply to a user's text, or to a message with any role. Both are added to `messages`."""
        return "".join(self.stream(message))

    def stream(self, message: str | Message) -> Iterator[str]:
        """Like `send`, in pieces. A reply that is not read to its end stays in `messages` as far as it was read."""
        (sent,) = checked_messages(message if isinstance(message, str) else [message])
        reply = self._replier.reply_to([*self._messages, sent], seeds_for(self._seed, 1)[0])
        if self._turn:
            self._turn.close()
        self._turn = self._pieces(sent, reply)
        return self._turn

    def _pieces(self, sent: Message, reply: Continuation) -> Generator[str, None, None]:
        answer = {"role": "assistant", "content": ""}
        for piece in streamed(reply, self._steps(reply), as_tokens=False):
            if not answer["content"]:
                self._messages += [sent, answer]
            answer["content"] += piece
            yield piece
        if not answer["content"]:
            self._messages += [sent, answer]

    def _steps(self, reply: Continuation) -> Iterator[None]:
        """The prompt's last token is always run, since the reply starts from its logits."""
        kept = common_length(self._cached, reply.prompt[:-1])
        del self._cached[kept:]
        for _ in continue_texts(self._decoder, [reply], kept):
            self._cached += reply.prompt[len(self._cached) :]
            self._cached += reply.tokens[len(self._cached) - len(reply.prompt) : -1]
            yield

    def __repr__(self) -> str:
        return f"<Conversation: {len(self._messages)} messages>"
