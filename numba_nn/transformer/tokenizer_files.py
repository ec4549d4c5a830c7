"""A checkpoint's tokenizer files, merged into one description in the form of tokenizer.json."""

import json
import re
from bisect import bisect_left
from pathlib import Path
from typing import Any

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.text import text_of
from numba_nn.opening import json_object, library, listing, opened, raise_if_out_of_memory, settings_in
from numba_nn.transformer.tokenizer import Tokenizer

Json = dict[str, Any]

_END_OF_TEXT = "<|endoftext|>"
_SPECIAL = re.compile(r"<.+>|\[.+\]")
# In the order in which transformers numbers those that are new.
_ROLES = "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"
_TOKEN_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"


def read_tokenizer(folder: Path, vocabulary: int) -> Tokenizer | None:
    """Returns the folder's tokenizer, or None if it has none."""
    if (folder / "tokenizer.json").exists():
        source = folder / "tokenizer.json"
        description = json_object(source) | {"truncation": None, "padding": None}  # either would change a prompt
    elif (folder / "vocab.json").exists():
        source = folder / "vocab.json"
        description = _byte_level_bpe(folder)
    else:
        return None
    settings = _settings(folder)
    try:
        start = _apply(settings, description)
    except (InputError, AttributeError, KeyError, TypeError, ValueError) as error:  # a value of the wrong kind
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"cannot apply tokenizer_config.json and the added tokens to {source}: {cause}") from None
    if source.name == "vocab.json":
        _require_all_merges(description, folder / "merges.txt")
    tokenizers = library("tokenizers")
    try:
        inner = tokenizers.Tokenizer.from_str(json.dumps(description))
        compiled = inner.compile() if hasattr(inner, "compile") else inner  # from version 1.0 on
        added = {token["id"]: token["content"] for token in description["added_tokens"] or []}
        return Tokenizer(compiled, vocabulary, start=start, added=added)
    except Exception as error:  # the library raises no narrower kind
        raise_if_out_of_memory(error)
        raise InputError(f"cannot make a tokenizer from {source}: {first_line(error)}") from None


def _byte_level_bpe(folder: Path) -> Json:
    """Describes the tokenizer of vocab.json and merges.txt. From version 1.0 on, the library has no reader for them."""
    vocabulary = json_object(folder / "vocab.json")
    with opened(folder / "merges.txt") as file:
        lines = text_of(settings_in(file)).splitlines()
    merges = [tuple(line.split()) for line in lines if line.strip() and not line.startswith("#version")]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    added = [_added_token(_END_OF_TEXT, vocabulary[_END_OF_TEXT])] if _END_OF_TEXT in vocabulary else []
    return {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": byte_level.copy(),
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


def _settings(folder: Path) -> Json:
    """Reads tokenizer_config.json and, where that does not list the added tokens, the two older files that do."""

    def optional(name: str) -> Json:
        return json_object(folder / name) if (folder / name).exists() else {}

    settings = optional("tokenizer_config.json")
    if "added_tokens_decoder" in settings:
        return settings
    return settings | optional("special_tokens_map.json") | {"added_tokens": optional("added_tokens.json")}


def _apply(settings: Json, description: Json) -> int | None:
    """Applies the settings to the description, and returns the token to put before every text, if any."""
    added = _added_tokens(settings, description)
    vocabulary = description["model"]["vocab"]
    if isinstance(vocabulary, dict):  # the library would number any other token anew
        vocabulary.update({text: token["id"] for text, token in added.items()})
    splits_special = _flag(settings, "split_special_tokens")
    description["added_tokens"] = [token for token in added.values() if not (splits_special and token["special"])]

    prefix_space = _flag(settings, "add_prefix_space")
    pre_tokenizer = description.get("pre_tokenizer") or {}
    if prefix_space is not None and pre_tokenizer.get("type") == "ByteLevel":
        pre_tokenizer["add_prefix_space"] = prefix_space

    if not _flag(settings, "add_bos_token"):
        return None
    start = _content(settings.get("bos_token") or _END_OF_TEXT)
    if start not in added:
        raise InputError(f"add_bos_token is true, but there is no bos_token, and no {_END_OF_TEXT} to stand for it")
    return int(added[start]["id"])


def _added_tokens(settings: Json, description: Json) -> dict[str, Json]:
    """Returns the tokens that are matched whole, by their text."""
    added = {token["content"]: token for token in description.get("added_tokens") or []}
    for text, number in settings.get("added_tokens", {}).items():
        if type(number) is not int or number < 0:
            raise InputError(f"added_tokens.json gives {text!r} the id {number!r}, not a whole number from 0 up")
        added.setdefault(text, _added_token({"content": text, "normalized": True}, number))
    for number, token in (settings.get("added_tokens_decoder") or {}).items():
        added[token["content"]] = _added_token(token, int(number))

    vocabulary = description["model"]["vocab"]
    if not isinstance(vocabulary, dict):  # a unigram model lists its tokens with their scores
        vocabulary = {text: number for number, (text, _) in enumerate(vocabulary)}
    numbers = {text: token["id"] for text, token in added.items()} | vocabulary
    texts = {number: text for text, number in vocabulary.items()}
    for text, token in added.items():
        token["id"] = numbers[text]
        other = texts.setdefault(token["id"], text)
        if other != text:
            raise InputError(f"token {token['id']} is both {other!r} and {text!r}")

    for token in _special_tokens(settings):
        text = _content(token)
        if text not in numbers:
            numbers[text] = max(numbers.values()) + 1
        added.setdefault(text, _added_token(token, numbers[text]))
        added[text]["special"] = True
    return dict(sorted(added.items(), key=lambda entry: entry[1]["id"]))


def _special_tokens(settings: Json) -> list[str | Json]:
    tokens = [settings.get(role) for role in _ROLES]
    for key in "additional_special_tokens", "extra_special_tokens":
        listed = settings.get(key) or []
        tokens += listed.values() if isinstance(listed, dict) else listed
    return [token for token in tokens if token]


def _content(token: str | Json) -> str:
    return token if isinstance(token, str) else token["content"]


def _added_token(token: str | Json, number: int) -> Json:
    """Returns a token's entry for tokenizer.json. A bare text is a special token."""
    stated = {"special": True} if isinstance(token, str) else token
    return {"id": number, "content": _content(token)} | {flag: stated.get(flag, False) for flag in _TOKEN_FLAGS}


def _flag(settings: Json, name: str) -> bool | None:
    value = settings.get(name)
    if not isinstance(value, bool | None):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


def _require_all_merges(description: Json, path: Path) -> None:
    """Refuses a truncated merges.txt, which would split words into other tokens than the model was trained on."""
    model = description["model"]
    tokens = model["vocab"].keys() - {token["content"] for token in description["added_tokens"]}
    lengths = sorted(set(map(len, tokens)) - {0})

    def is_pair_of_tokens(token: str) -> bool:
        cuts = lengths[: bisect_left(lengths, len(token))]
        return any(token[:cut] in tokens and token[cut:] in tokens for cut in cuts)

    unmerged = sorted(tokens - set(map("".join, model["merges"])))
    lost = [token for token in unmerged if is_pair_of_tokens(token) and not _SPECIAL.fullmatch(token)]
    if lost:
        raise InputError(
            f"cannot read {path}: it lacks the merge for {len(lost):,} of the tokens in vocab.json: {listing(lost, 3)}"
        )
