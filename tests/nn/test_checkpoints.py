"""Every way in which a GPT-2 checkpoint is stored, and those that are refused."""

import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

import numba_nn as nn
from checkpoints import ODD, random_tensors, random_tokens, write_checkpoint
from networks import refused
from reference import transformer as reference

TOKENS = random_tokens(7)
INDEX = "model.safetensors.index.json"


@pytest.fixture
def tensors():
    return random_tensors(ODD)


def assert_opens_as(folder, tensors, config=ODD):
    got = nn.GPT2.load(folder, device="cpu").logits(TOKENS)
    assert np.abs(got - reference.gpt2(config, tensors, TOKENS)).max() < 3e-4


def write_raw(path, tensors, kind, misalignment):
    """The library's writer has no bfloat16, and aligns its data."""
    header, data = {}, b""
    for name, array in tensors.items():
        stored = (array.view("u4") >> 16).astype("<u2") if kind == "BF16" else array.astype(f"<f{int(kind[1:]) // 8}")
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [len(data), len(data) + stored.nbytes]}
        data += stored.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalignment)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize("prefix", ["", "transformer."])
@pytest.mark.parametrize("tables", [["wte"], ["lm_head"], ["wte", "lm_head"]])
def test_names_masks_and_the_tied_table(tensors, prefix, tables, tmp_path):
    stored = {prefix + name: array for name, array in tensors.items() if name != "wte.weight"}
    stored |= {f"{prefix * (name == 'wte')}{name}.weight": tensors["wte.weight"] for name in tables}
    stored[f"{prefix}h.0.attn.bias"] = np.tri(48, dtype=bool)[None, None]
    stored[f"{prefix}h.1.attn.masked_bias"] = np.array(-np.inf, "f4")
    assert_opens_as(write_checkpoint(tmp_path, ODD, stored), tensors)


@pytest.mark.parametrize("tied", [False, True])
def test_a_head_of_its_own(tensors, tied, tmp_path):
    tensors["lm_head.weight"] = tensors["wte.weight"][::-1].copy()
    assert_opens_as(write_checkpoint(tmp_path, ODD | {"tie_word_embeddings": tied}, tensors), tensors)


@pytest.mark.parametrize("kind", ["F16", "BF16", "F32", "F64"])
@pytest.mark.parametrize("misalignment", [0, 3])
def test_precisions_and_data_that_is_not_aligned(tensors, kind, misalignment, tmp_path):
    if kind == "BF16":
        tensors = {name: (array.view("u4") & 0xFFFF0000).view("f4") for name, array in tensors.items()}
    write_raw(write_checkpoint(tmp_path) / "model.safetensors", tensors, kind, misalignment)
    assert_opens_as(tmp_path, tensors)


def test_shards(tensors, tmp_path):
    (write_checkpoint(tmp_path) / "model.safetensors").unlink()
    files = {name: f"model-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: array for name, array in tensors.items() if files[name] == file}, tmp_path / file)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": files}))
    assert_opens_as(tmp_path, tensors)
    (tmp_path / "model-1.safetensors").unlink()
    with refused("model-1.safetensors: there is no such file"):
        nn.GPT2.load(tmp_path)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"wte.weight": "../model-0.safetensors"}}))
    with refused("its weight_map must name a file of that folder"):
        nn.GPT2.load(tmp_path)


def test_a_model_outlives_its_file_and_a_pickle_loads_it_again(tmp_path, monkeypatch):
    monkeypatch.chdir(write_checkpoint(tmp_path))
    gpt = nn.GPT2.load(".", quantize="int8", device="cpu")
    monkeypatch.chdir(write_checkpoint(tmp_path / "another", ODD, random_tensors(ODD, 1)))
    want = pickle.loads(pickle.dumps(gpt)).logits(TOKENS)
    (tmp_path / "model.safetensors").write_bytes(b"")
    assert np.array_equal(gpt.logits(TOKENS), want)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("h.1.attn.c_attn.bias", None, "it lacks the tensor h.1.attn.c_attn.bias"),
        ("wte.weight", None, "it lacks the tensor wte.weight"),
        ("h.0.mlp.c_fc.weight", np.transpose, "h.0.mlp.c_fc.weight has shape (70, 39)…must be stored (in, out)"),
        ("wpe.weight", lambda array: array[1:], "wpe.weight has shape (47, 39), but config.json asks for (48, 39)"),
        ("ln_f.bias", lambda array: array.astype("i1"), "ln_f.bias has dtype int8"),
        ("h.1.ln_2.weight", lambda array: array * np.inf, "tensor h.1.ln_2.weight[0] is"),
        ("h.0.mlp.c_proj.bias", lambda array: array + 1e5, "h.0.mlp.c_proj.bias reaches 1e+05…too large for float16"),
        ("h.2.ln_1.bias", lambda _: np.ones(39, "f4"), "it holds h.2.ln_1.bias, for which its config.json has no"),
        ("transformer.ln_f.bias", lambda _: np.ones(39, "f4"), "it holds the tensor ln_f.bias twice"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(tensors, name, change, message, tmp_path):
    array = tensors.pop(name, None)
    write_checkpoint(tmp_path, ODD, tensors | ({name: change(array).copy()} if change else {}))
    with refused(message):
        nn.GPT2.load(tmp_path, dtype="float16", device="cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_type": "llama"}, "its model_type is 'llama'"),
        ({"architectures": ["GPT2ForSequenceClassification"]}, "its architecture is GPT2ForSequenceClassification"),
        ({"add_cross_attention": True}, "the option add_cross_attention is not supported"),
        ({"pruned_heads": {"0": [1]}}, "the option pruned_heads is not supported"),
        ({"activation_function": "mish"}, "activation_function is 'mish'"),
        ({"n_head": 2}, "n_embd is 39, which n_head, 2, does not divide"),
        ({"n_layer": "2"}, "n_layer must be a whole number"),
        ({"n_layer": 10**9}, "n_layer is 1,000,000,000, and at most 32,768"),
        ({"n_embd": 9000, "n_inner": None}, "n_inner (by default 4 n_embd) is 36,000, and at most 32,768"),
        ({"scale_attn_weights": "no"}, "scale_attn_weights must be true or false"),
        ({"tie_word_embeddings": False}, "it lacks the tensor lm_head.weight"),
    ],
)
def test_a_bad_option_is_refused_by_name(tensors, options, message, tmp_path):
    with refused(message):
        nn.GPT2.load(write_checkpoint(tmp_path, ODD | options, tensors))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", None, "config.json: there is no such file"),
        ("config.json", lambda content: content[:-1], "config.json: it is not JSON"),
        ("model.safetensors", None, "Pickled weights (pytorch_model.bin) are not read"),
        ("model.safetensors", lambda content: content[:-1], "model.safetensors: the file is cut short in tensor"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1", "run git lfs pull"),
        ("merges.txt", None, "merges.txt: there is no such file"),
        ("merges.txt", lambda content: content + b"no such\n", "cannot make a tokenizer from"),
        ("merges.txt", lambda content: content[: content.index(b"t h") + 4], "merges.txt: it lacks the merge for 3 "),
    ],
)
def test_a_missing_or_damaged_file(file, change, message, tmp_path):
    path = write_checkpoint(tmp_path) / file
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with refused(message):
        nn.GPT2.load(tmp_path)


def test_without_a_tokenizer_it_takes_and_gives_ids(tmp_path):
    (write_checkpoint(tmp_path) / "vocab.json").unlink()
    gpt = nn.GPT2.load(tmp_path, device="cpu")
    assert gpt.generate(TOKENS, 1, temperature=0, as_tokens=True) == [gpt.logits(TOKENS)[-1].argmax()]
    with refused("has no tokenizer.json or vocab.json…pass token ids"):
        gpt.generate("a")


def test_a_tokenizer_with_more_tokens_than_the_model(tmp_path):
    gpt = nn.GPT2.load(write_checkpoint(tmp_path, ODD | {"vocab_size": 257}), device="cpu")
    with refused("the tokenizer makes token 257 of 'th', but the model has only 257 tokens"):
        gpt.generate("other", 1)


def test_bad_arguments(tmp_path):
    write_checkpoint(tmp_path)
    for model, options, message in [
        (tmp_path / "config.json", {}, "is a file: name the folder"),
        (tmp_path / "absent", {}, "there is no folder"),
        ("", {}, "there is no folder ''"),
        (tmp_path, {"revision": "main"}, "is a folder, so it has no revision"),
        (tmp_path, {"quantize": "int2"}, 'quantize must be None, "int8" or "int4"'),
        (tmp_path, {"dtype": "float64"}, "dtype must be float32 or float16"),
    ]:
        with refused(message):
            nn.GPT2.load(model, **options)
