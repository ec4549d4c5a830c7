"""A checkpoint's tokenizer files, merged into one description in the form of tokenizer.json."""

import json
import re
from bisect import bisect_left
from pathlib import Path

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.text import text_of
from numba_nn.opening import json_object, library, listing, opened, raise_if_out_of_memory, settings_in
from numba_nn.transformer import tokenizer_classes
from numba_nn.transformer.chat_template import ChatTemplates
from numba_nn.transformer.tokenizer import Tokenizer
from numba_nn.transformer.tokenizer_classes import BYTE_LEVEL, END_OF_TEXT, Json, flag, is_byte_level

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
    class_name = tokenizer_classes.class_of(settings, json_object(folder / "config.json").get("model_type"))
    try:
        added = _added_tokens(settings, description)
        _apply(settings, added, description)
        description |= tokenizer_classes.pipeline(class_name, settings, description)
        named = _named_tokens(class_name, settings, added)
        start = _start_token(settings, named, added)
    except (InputError, AttributeError, KeyError, TypeError, ValueError) as error:  # a value of the wrong kind
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"cannot apply tokenizer_config.json and the added tokens to {source}: {cause}") from None
    if source.name == "vocab.json":
        _require_all_merges(description, folder / "merges.txt")
    end = added[named["eos_token"]]["id"] if "eos_token" in named else None
    verbatim = {token["id"]: text for text, token in added.items() if is_byte_level(description) and not text.isascii()}
    templates = ChatTemplates(folder, settings.get("chat_template"), named)
    tokenizers = library("tokenizers")
    try:
        inner = tokenizers.Tokenizer.from_str(json.dumps(description))
        compiled = inner.compile() if hasattr(inner, "compile") else inner  # from version 1.0 on
        return Tokenizer(compiled, vocabulary, start=start, end=end, verbatim=verbatim, templates=templates)
    except Exception as error:  # the library raises no narrower kind
        raise_if_out_of_memory(error)
        raise InputError(f"cannot make a tokenizer from {source}: {first_line(error)}") from None


def _byte_level_bpe(folder: Path) -> Json:
    """Describes the tokenizer of vocab.json and merges.txt. From version 1.0 on, the library has no reader for them."""
    vocabulary = json_object(folder / "vocab.json")
    with opened(folder / "merges.txt") as file:
        lines = text_of(settings_in(file)).splitlines()
    merges = [tuple(line.split()) for line in lines if line.strip() and not line.startswith("#version")]
    added = [_added_token(END_OF_TEXT, vocabulary[END_OF_TEXT])] if END_OF_TEXT in vocabulary else []
    return {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": BYTE_LEVEL,
        "decoder": BYTE_LEVEL,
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


def _apply(settings: Json, added: dict[str, Json], description: Json) -> None:
    """Puts the added tokens into the description."""
    vocabulary = description["model"]["vocab"]
    if isinstance(vocabulary, dict):  # the library would number any other token anew
        vocabulary.update({text: token["id"] for text, token in added.items()})
    splits_special = flag(settings, "split_special_tokens")
    description["added_tokens"] = [token for token in added.values() if not (splits_special and token["special"])]


def _named_tokens(class_name: str, settings: Json, added: dict[str, Json]) -> dict[str, str]:
    """Returns the text of each special token that has a name, such as bos_token. Chat templates use those."""
    extra = settings.get("extra_special_tokens")
    stated = {role: settings[role] for role in _ROLES if role in settings} | (extra if isinstance(extra, dict) else {})
    tokens = tokenizer_classes.DEFAULT_TOKENS.get(class_name, {}) | stated
    return {name: _content(token) for name, token in tokens.items() if token and _content(token) in added}


def _start_token(settings: Json, named: dict[str, str], added: dict[str, Json]) -> int | None:
    """Returns the token to put before every text, if any."""
    if not flag(settings, "add_bos_token"):
        return None
    start = named.get("bos_token", END_OF_TEXT)
    if start not in added:
        raise InputError(f"add_bos_token is true, but there is no bos_token, and no {END_OF_TEXT} to stand for it")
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
    return {"id": number, "content": _content(token)} | {name: stated.get(name, False) for name in _TOKEN_FLAGS}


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
