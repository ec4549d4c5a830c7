"""What every language model offers its users, whatever its family."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_nn.transformer.chat import Conversation, Replier, chat_settings
from numba_nn.transformer.generation import (
    MAX_TOKENS,
    OVERFLOW,
    Continuation,
    checked_request,
    checked_settings,
    continue_texts,
    require_context,
    seeds_for,
    streamed,
)
from numba_nn.transformer.loaded_model import LoadedModel
from numba_nn.transformer.prompts import (
    are_chats,
    is_batch,
    named_pairs,
    named_prompts,
    on_host,
    prompt_tokens,
    scored_tokens,
    sequence_of,
)
from numba_nn.transformer.scoring import log_probabilities


class LanguageModel(LoadedModel):
    """Continues, answers and scores texts."""

    __all__: tuple[str, ...] = "chat", "conversation", "generate", "logits", "score", "stream"

    def generate(
        self,
        prompt: Any,
        max_tokens: int = MAX_TOKENS,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | Sequence[int] | None = None,
        stop: str | Sequence[str] | None = None,
        stop_at_end: bool = True,
        slide: bool = False,
        as_tokens: bool = False,
    ) -> Any:
        """The text that continues a prompt, which is a string or token ids. A list of prompts gives a list.

        A temperature of 0 takes the likeliest token each time. Otherwise it is drawn from the `top_k` likeliest, and
        among those from the fewest that hold `top_p` of the probability. A `repetition_penalty` above 1 weighs against
        the tokens so far. An end token or a `stop` string ends a text, and is not part of it. With `slide`, a full
        context drops its older half. `as_tokens` gives ids in place of text.

            model.generate(["Once upon a time", "In short,"], 20, top_p=0.9, seed=1)
        """
        prompt = on_host(prompt)
        prompts = named_prompts(prompt, "prompt")
        texts = self.continuations(
            prompts,
            max_tokens,
            temperature,
            top_k,
            top_p,
            repetition_penalty,
            seed,
            stop,
            stop_at_end,
            slide,
            as_tokens,
        )
        results = self._completed(texts, as_tokens)
        return results if is_batch(prompt) else results[0]

    def stream(
        self,
        prompt: Any,
        max_tokens: int = MAX_TOKENS,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        stop_at_end: bool = True,
        slide: bool = False,
        as_tokens: bool = False,
    ) -> Iterator[Any]:
        """The text that continues one prompt, in pieces as they come. The arguments are those of `generate`.

        No piece ends inside a character, or has a part of a stop string.

            for piece in model.stream("Once upon a time"):
                print(piece, end="", flush=True)
        """
        prompt = on_host(prompt)
        if is_batch(prompt) and len(prompt):
            raise InputError("stream takes one prompt; generate takes several")
        prompts = {"the prompt": prompt}
        texts = self.continuations(
            prompts,
            max_tokens,
            temperature,
            top_k,
            top_p,
            repetition_penalty,
            seed,
            stop,
            stop_at_end,
            slide,
            as_tokens,
        )
        return streamed(texts[0], self.steps(texts), as_tokens)

    def chat(
        self,
        messages: Any,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | Sequence[int] | None = None,
        stop: str | Sequence[str] | None = None,
        stream: bool = False,
        as_tokens: bool = False,
        **keywords: Any,
    ) -> Any:
        """The reply to a string, or to a list of dicts with "role" and "content". A list of chats gives a list.

        The options are those of `generate`, but the checkpoint's generation_config.json has their defaults. `stream`
        gives the reply in pieces. The `keywords`, such as `tools` or `enable_thinking`, go to the chat template.

            model.chat([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is a truss?"}])
        """
        replier = self._replier(max_tokens, temperature, top_k, top_p, repetition_penalty, stop, keywords)
        batched = are_chats(messages)
        if stream and batched:
            raise InputError("with stream=True, chat takes one list of messages, not several")
        chats = messages if batched else [messages]
        replies = list(map(replier.reply_to, chats, seeds_for(seed, len(chats))))
        if stream:
            return streamed(replies[0], self.steps(replies), as_tokens)
        results = self._completed(replies, as_tokens)
        return results if batched else results[0]

    def conversation(
        self,
        system: str | None = None,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
        **keywords: Any,
    ) -> Conversation:
        """A chat that keeps its KV cache between turns.

        `system` is the text of its first message, and the other arguments are those of `chat`.

            talk = model.conversation("Be brief.")
            print(talk.send("What is a truss?"), talk.send("And a frame?"))
        """
        replier = self._replier(max_tokens, temperature, top_k, top_p, repetition_penalty, stop, keywords)
        if not isinstance(system, str | None):
            raise InputError(f"system must be a string, not {type(system).__name__}; set `messages` to resume a chat")
        seeds_for(seed, 1)
        return Conversation(self._new_decoder(1), replier, system, seed)

    def score(self, text: Any, continuation: Any = None) -> Any:
        """The natural logarithm of each token's probability, given those before it, in an array.

        It scores the tokens of the `continuation`, or without one, all but the first of the `text`. Each is a string or
        token ids. Where either is a list of those, the result is a list of arrays.

            yes, no = model.score("Is steel a metal? Answer:", [" yes", " no"])
            print(yes.sum() > no.sum())
        """
        text = on_host(text)
        continuation = on_host(continuation)
        pairs = named_pairs(text, continuation)
        scored = [scored_tokens(first, second, self._encode, self.config, name) for name, first, second in pairs]
        for tokens, _ in scored:
            self._require_length(len(tokens))
        with self.borrow_decoder(1) as decoder:
            results = [log_probabilities(self.device, decoder, tokens, given) for tokens, given in scored]
        return results if is_batch(text) or is_batch(continuation) else results[0]

    def logits(self, tokens: Any, *, last: bool = False) -> Any:
        """For what follows each of a sequence of token ids, (tokens, vocabulary). With `last`, that row alone.

        Several sequences give an array with one more axis, or a list of arrays if their lengths differ.
        """
        tokens = on_host(tokens)
        if not (is_batch(tokens) and len(tokens)):
            return self._logits({"tokens": tokens}, last)[0]
        results = self._logits(named_prompts(tokens, "sequence"), last)
        return np.stack(results) if len({result.shape for result in results}) == 1 else results

    def _logits(self, named: dict[str, Any], last: bool) -> list[NDArray[np.float32]]:
        sequences = [sequence_of(tokens, self.config, name) for name, tokens in named.items()]
        for ids in sequences:
            self._require_length(len(ids))
            if last and not ids.size:
                raise InputError("there are no tokens, so there is no last one")
        results: list[NDArray[np.float32]] = []
        if last:
            for part in self._batches(sequences, max(map(len, sequences))):
                with self.borrow_decoder(len(part)) as decoder:
                    decoder.prefill_batch(part)
                    results.extend(decoder.last_logits())
        else:
            nothing = np.empty((0, self.config.vocabulary), np.float32)
            with self.borrow_decoder(1) as decoder:
                results.extend(decoder.all_logits(ids) if ids.size else nothing for ids in sequences)
        if not all(np.isfinite(result).all() for result in results):
            raise InputError(OVERFLOW)
        return results

    def _require_length(self, length: int) -> None:
        if length > self.config.context:
            raise InputError(f"there are {length} tokens, but the model's context is {self.config.context}")

    def _encode(self, text: str, **options: bool) -> list[int]:
        return self.tokenizer.encode(text, **options)

    def continuations(
        self,
        prompts: dict[str, Any],
        max_tokens: int = MAX_TOKENS,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: Any = None,
        stop: Any = None,
        stop_at_end: bool = True,
        slide: bool = False,
        as_tokens: bool = False,
    ) -> list[Continuation]:
        """Checks the arguments of `generate`, and returns an empty continuation of each prompt."""
        settings = checked_settings(self.config, temperature, top_k, top_p, repetition_penalty)
        request = checked_request(max_tokens, settings, self.config.eos_tokens if stop_at_end else (), stop)
        tokenizer = self.tokenizer if request.stop or not as_tokens else None
        texts = []
        for (name, prompt), own_seed in zip(prompts.items(), seeds_for(seed, len(prompts)), strict=True):
            ids = prompt_tokens(self._encode(prompt) if isinstance(prompt, str) else prompt, self.config, name)
            if not slide:
                require_context(self.config, len(ids), request.max_tokens, name)
            texts.append(Continuation(ids, own_seed, request, tokenizer.stream(ids) if tokenizer else None))
        return texts

    def _replier(
        self,
        max_tokens: Any,
        temperature: Any,
        top_k: Any,
        top_p: Any,
        penalty: Any,
        stop: Any,
        keywords: dict[str, Any],
    ) -> Replier:
        settings = chat_settings(
            self.config,
            self._generation_options,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=penalty,
        )
        return Replier(
            self.config, self.tokenizer, max_tokens=max_tokens, settings=settings, stop=stop, keywords=keywords
        )

    def _completed(self, texts: Sequence[Continuation], as_tokens: bool) -> list[Any]:
        longest = max((len(text.prompt) + text.request.max_tokens for text in texts), default=1)
        for part in self._batches(texts, longest):
            for _ in self.steps(part):
                pass
        return [text.tokens if as_tokens else text.read() for text in texts]

    def steps(self, texts: Sequence[Continuation]) -> Iterator[None]:
        """Yields whenever each of the texts has one more token."""
        with self.borrow_decoder(len(texts)) as decoder:
            yield from continue_texts(decoder, texts)
