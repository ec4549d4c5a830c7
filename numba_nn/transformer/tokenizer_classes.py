"""How each tokenizer_class cuts text. As in transformers 5, that replaces what tokenizer.json says about it."""

from typing import Any

from numba_fem.runtime.errors import InputError

Json = dict[str, Any]

END_OF_TEXT = "<|endoftext|>"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}

# The special tokens of a class whose settings do not name them.
DEFAULT_TOKENS = {
    "GPT2Tokenizer": {"bos_token": END_OF_TEXT, "eos_token": END_OF_TEXT, "unk_token": END_OF_TEXT},
    "Qwen2Tokenizer": {"eos_token": END_OF_TEXT, "unk_token": END_OF_TEXT, "pad_token": END_OF_TEXT},
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece writes it
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",  # a contraction
    r"[^\r\n\p{L}\p{N}]?\p{L}+",  # letters, with the sign before them
    r"\p{N}",  # one digit
    r" ?[^\s\p{L}\p{N}]+[\r\n]*",  # punctuation
    r"\s*[\r\n]+",  # line ends
    r"\s+(?!\S)",  # spaces, less the one before a word
    r"\s+",
)


def class_of(settings: Json, model_type: Any) -> str:
    """Returns the name of the class, or "" if tokenizer.json is all there is to go by."""
    named = settings.get("tokenizer_class") or ("Qwen2Tokenizer" if model_type in ("qwen2", "qwen3") else "")
    return str(named).removesuffix("Fast")


def pipeline(name: str, settings: Json, description: Json) -> Json:
    """Returns the entries of tokenizer.json that the class replaces: none, if the vocabulary is not of its kind."""
    prefix_space = flag(settings, "add_prefix_space")
    byte_level = BYTE_LEVEL | {"add_prefix_space": bool(prefix_space)}
    if name == "GPT2Tokenizer" and is_byte_level(description):
        return {"normalizer": None, "pre_tokenizer": byte_level}
    if name == "Qwen2Tokenizer" and is_byte_level(description):
        words = {"type": "Split", "pattern": {"Regex": "|".join(_QWEN_WORDS)}, "behavior": "Isolated", "invert": False}
        steps = [words, byte_level | {"use_regex": False}]
        return {"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    if name == "LlamaTokenizer" and description["model"].get("byte_fallback"):
        return _sentencepiece(has_prefix_space=prefix_space is not False, is_legacy=bool(flag(settings, "legacy")))
    if prefix_space is not None and (description.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        return {"pre_tokenizer": description["pre_tokenizer"] | {"add_prefix_space": prefix_space}}
    return {}


def _sentencepiece(has_prefix_space: bool, is_legacy: bool) -> Json:
    """A legacy tokenizer puts a space not only before the text, but also after each special token."""
    scheme = "never" if not has_prefix_space else "always" if is_legacy else "first"
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": int(has_prefix_space), "stop": 0},
    ]
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme, "split": False},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def is_byte_level(description: Json) -> bool:
    return (description.get("decoder") or {}).get("type") == "ByteLevel"


def flag(settings: Json, name: str) -> bool | None:
    value = settings.get(name)
    if not isinstance(value, bool | None):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value
