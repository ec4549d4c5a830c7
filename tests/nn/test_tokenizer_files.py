"""What the files beside a tokenizer change. In these checkpoints a byte is its own token, and " a" is 258."""

import json

import pytest

import numba_nn as nn
from checkpoints import END, ODD, write_checkpoint
from networks import refused
from numba_nn.transformer.tokenizer_files import read_tokenizer

SPACE, A, B, SPACE_A = 32, 97, 98, 258
IN_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)


def write_tokenizer_json(folder, **changes):
    merges = [line.split() for line in (folder / "merges.txt").read_text("utf-8").splitlines()[1:]]
    description = {
        "version": "1.0",
        "added_tokens": [{"id": END, "content": "<|endoftext|>", "special": True, **FLAGS}],
        "pre_tokenizer": IN_BYTES,
        "decoder": IN_BYTES,
        "model": {"type": "BPE", "vocab": json.loads((folder / "vocab.json").read_text()), "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(description | changes))


@pytest.fixture(params=["vocab.json", "tokenizer.json"])
def load(request, tmp_path):
    write_checkpoint(tmp_path, ODD | {"vocab_size": 270})
    if request.param == "tokenizer.json":
        write_tokenizer_json(tmp_path)

    def with_files(**files):
        for name, content in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return nn.GPT2.load(tmp_path, device="cpu")

    return with_files


@pytest.mark.parametrize(
    ("settings", "tokens"),
    [
        ({"add_prefix_space": False, "add_bos_token": False}, [A, B]),
        ({"add_prefix_space": True}, [SPACE_A, B]),
        ({"add_bos_token": True}, [END, A, B]),
        ({"add_bos_token": True, "add_prefix_space": True, "bos_token": {"content": "<s>"}}, [261, SPACE_A, B]),
    ],
)
def test_a_prompt_gets_its_space_and_its_start_token(load, settings, tokens):
    gpt = load(tokenizer_config=settings)
    assert gpt.tokenizer.encode("ab") == tokens
    assert gpt.generate("ab", 4, seed=0, as_tokens=True) == gpt.generate(tokens, 4, seed=0, as_tokens=True)


def test_a_start_token_that_tokenizer_json_adds_is_not_added_twice(tmp_path):
    start, text = {"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [start, text],
        "pair": [start, text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [END], "tokens": ["<|endoftext|>"]}},
    }
    write_tokenizer_json(write_checkpoint(tmp_path), post_processor=template)
    (tmp_path / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    assert nn.GPT2.load(tmp_path, device="cpu").tokenizer.encode("ab") == [END, A, B]


def test_added_tokens_keep_their_numbers_and_their_flags(load):
    added = {"263": {"content": "<u>", "lstrip": True, "special": True}, "268": {"content": "née"}}
    tokenizer = load(tokenizer_config={"added_tokens_decoder": added}).tokenizer
    assert tokenizer.encode("b <u> née<|endoftext|>") == [B, 263, SPACE, 268, END]
    assert tokenizer.decode([B, 263, 268, A]) == "b<u>néea"


def test_older_files_name_added_tokens_too(load):
    special = {"pad_token": "<pad>", "additional_special_tokens": ["<x>"]}
    assert load(added_tokens={"<x>": 261}, special_tokens_map=special).tokenizer.encode("<pad>a<x>") == [262, A, 261]


@pytest.mark.parametrize("number", ["261", None, float("nan"), -1])
def test_an_added_token_needs_a_whole_number(load, number):
    with refused(f"added_tokens.json gives '<x>' the id {number!r}"):
        load(added_tokens={"<x>": number})


def test_special_tokens_may_be_plain_text(load):
    tokenizer = load(tokenizer_config={"split_special_tokens": True}).tokenizer
    assert tokenizer.encode("<|endoftext|>") == list(b"<|endoftext|>")


def test_generation_config_names_the_end_of_a_text(load):
    first, second = load().generate("ab", 2, seed=0, stop_at_end=False, as_tokens=True)
    assert load(generation_config={"eos_token_id": [second]}).generate("ab", 9, seed=0, as_tokens=True) == [first]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"add_prefix_space": "yes"}, "add_prefix_space must be true or false"),
        ({"added_tokens_decoder": {"97": {"content": "<x>"}}}, "token 97 is both 'a' and '<x>'"),
        ({"added_tokens_decoder": {"261": {}}}, "an entry lacks 'content'"),
        ({"added_tokens_decoder": ["<x>"]}, "cannot apply tokenizer_config.json"),
        ([], "tokenizer_config.json: it must hold a JSON object"),
    ],
)
def test_bad_settings(load, settings, message):
    with refused(message):
        load(tokenizer_config=settings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_merges_as_windows_saves_them(encoding, tmp_path):
    merges = write_checkpoint(tmp_path) / "merges.txt"
    merges.write_text(merges.read_text("utf-8"), encoding, newline="\r\n")
    assert nn.GPT2.load(tmp_path, device="cpu").tokenizer.encode("b a") == [B, SPACE_A]


@pytest.mark.parametrize(
    ("name", "tokens"), [("TokenizersBackend", [B, SPACE, A]), ("GPT2TokenizerFast", [B, SPACE_A])]
)
def test_a_tokenizer_class_decides_how_text_is_cut(name, tokens, tmp_path):
    at_spaces = {"type": "Split", "pattern": {"String": " "}, "behavior": "Isolated", "invert": False}
    steps = {"type": "Sequence", "pretokenizers": [at_spaces, IN_BYTES]}
    write_tokenizer_json(write_checkpoint(tmp_path), pre_tokenizer=steps)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
    assert read_tokenizer(tmp_path, 261).encode("b a") == tokens


def test_qwen_composes_letters_and_pads_its_table(tmp_path):
    tokenizer = read_tokenizer(write_checkpoint(tmp_path, ODD | {"model_type": "qwen2"}), 270)
    assert tokenizer.encode("b ae\N{COMBINING ACUTE ACCENT}") == [B, SPACE_A, *"é".encode()]
    assert tokenizer.decode([B, 269, A]) == tokenizer.stream([269]).feed([B, 269, A]) == "ba"


def sentencepiece(folder, **settings):
    """A byte is its own token here too. Then come <s>, a space, "a" and " a"."""
    tokens = [*(f"<0x{byte:02X}>" for byte in range(256)), "<s>", "▁", "a", "▁a"]
    model = {"type": "BPE", "vocab": dict(map(reversed, enumerate(tokens))), "merges": [["▁", "a"]]}
    start = [{"id": 256, "content": "<s>", "special": True, **FLAGS}]
    write_tokenizer_json(write_checkpoint(folder), model=model | {"byte_fallback": True}, added_tokens=start)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", **settings}))
    return read_tokenizer(folder, 260)


@pytest.mark.parametrize(
    ("settings", "tokens"),
    [
        ({"add_bos_token": True}, [256, 259, 256, 258, B]),
        ({"legacy": True}, [259, 256, 259, B]),
        ({"add_prefix_space": False}, [258, 256, 258, B]),
    ],
)
def test_where_sentencepiece_puts_its_space(settings, tokens, tmp_path):
    assert sentencepiece(tmp_path, **settings).encode("a<s>ab") == tokens


def test_a_continuation_keeps_its_space_and_its_whole_characters(tmp_path):
    tokenizer, smile = sentencepiece(tmp_path), list("😀".encode())
    assert [tokenizer.stream(earlier).feed([259]) for earlier in ([], [258], [258, *smile])] == ["a", " a", " a"]
    stream = tokenizer.stream(smile)
    assert (stream.feed([*smile, smile[0]]), stream.rest()) == ("😀", "\N{REPLACEMENT CHARACTER}")
