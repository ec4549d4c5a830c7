"""Replies, conversations, and numba-nn chat."""

import io
import json
import pickle
from unittest.mock import patch

import pytest

import numba_nn as nn
from checkpoints import LLAMA, ODD, random_tensors, write_checkpoint, write_llama
from networks import refused
from numba_nn.cli import main
from numba_nn.transformer.decoder import Decoder
from stand_ins import Emulator

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}\n{% endfor %}a:"
LIVELY = {"temperature": 3, "seed": 5}
CONFIG = ODD | {"n_positions": 600, "eos_token_id": None}


def write_chat_model(folder, config=CONFIG, generation=None, **settings):
    """It writes only ASCII, so that a reply's text has the reply's tokens."""
    tensors = random_tensors(config)
    tensors["wte.weight"][128:, 1] = -2
    write_checkpoint(folder, config, tensors)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, **settings}))
    (folder / "generation_config.json").write_text(json.dumps(generation or {}))
    return folder


@pytest.fixture(scope="module")
def model(device, tmp_path_factory):
    return nn.GPT2.load(write_chat_model(tmp_path_factory.mktemp("chat")), device=device)


def test_a_reply_continues_the_template(model):
    messages = [{"role": "system", "content": "x"}, {"role": "user", "content": "y"}]
    want = model.generate(["s:x\nu:y\na:", "u:z\na:"], 20, **LIVELY)
    assert [model.chat(messages, 20, **LIVELY), model.chat("z", 20, **LIVELY)] == want
    assert model.chat([messages, "z"], 20, **LIVELY) == want
    pieces = list(model.chat("z", 20, stream=True, **LIVELY))
    assert len(pieces) > 3 and "".join(pieces) == want[1]
    assert model.chat("z", 20, stop=want[1][8:11], **LIVELY) == want[1].partition(want[1][8:11])[0]


def test_the_tokenizer_s_end_token_ends_only_a_reply(model, tmp_path):
    whole = model.chat("z", 30, as_tokens=True, **LIVELY)
    end = next(token for token in whole[3:] if chr(token) in "bcdefghijklmnopqrsvwxy" and token not in whole[:3])
    ending = nn.GPT2.load(write_chat_model(tmp_path, eos_token=chr(end)), device=model.device)
    assert ending.chat("z", as_tokens=True, **LIVELY) == whole[: whole.index(end)]
    assert ending.generate("u:z\na:", 30, as_tokens=True, **LIVELY) == whole


@pytest.mark.parametrize(
    ("generation", "given", "meant"),
    [
        ({}, {}, {"temperature": 0}),
        ({}, {"top_k": 9}, {"top_k": 9}),
        ({"temperature": 3, "repetition_penalty": 1.1}, {}, {"temperature": 0, "repetition_penalty": 1.1}),
        ({"do_sample": True, "temperature": 3, "top_k": 9, "top_p": None}, {}, {"temperature": 3, "top_k": 9}),
        ({"do_sample": True, "temperature": 3, "top_k": 9}, {"top_k": 0}, {"temperature": 3}),
    ],
)
def test_only_chat_samples_as_the_checkpoint_suggests(model, generation, given, meant, tmp_path):
    suggesting = nn.GPT2.load(write_chat_model(tmp_path, generation=generation), device=model.device)
    assert suggesting.chat("z", 20, seed=1, **given) == model.generate("u:z\na:", 20, seed=1, **meant)
    assert suggesting.generate("z", 20, seed=1) == model.generate("z", 20, seed=1)


def test_a_bad_suggestion_is_named_unless_it_is_replaced(tmp_path):
    model = nn.GPT2.load(write_chat_model(tmp_path, generation={"top_p": 7}), device="cpu")
    assert model.chat("z", 1, top_p=1)
    with refused("generation_config.json: top_p must be"):
        model.chat("z")


def test_a_conversation_computes_only_what_is_new(model):
    """The second turn outgrows the first cache."""
    talk = model.conversation("x", 12, **LIVELY)
    with patch.object(Decoder, "prefill", autospec=True, side_effect=Decoder.prefill) as prefill:
        replies = [talk.send("y" * 200), talk.send({"role": "tool", "content": "z" * 100})]
        turns = list(talk.messages)
        del talk.messages[2:]
        again = talk.send("w")
    assert [turn["role"] for turn in turns] == ["system", "user", "assistant", "tool", "assistant"]
    assert replies == [turns[2]["content"], turns[4]["content"]] == model.chat([turns[:2], turns[:4]], 12, **LIVELY)
    assert again == model.chat(talk.messages[:-1], 12, **LIVELY)
    first_prompt = len(model.tokenizer.encode_chat(turns[:2]))
    assert [call.args[3] for call in prefill.call_args_list] == [first_prompt + 11, first_prompt - 2]


def test_a_turn_that_is_left_unfinished_or_repeated(model):
    talk = model.conversation(max_tokens=20, **LIVELY)
    talk.stream("never started")
    unfinished = talk.stream("y")
    shown = next(unfinished) + next(unfinished)
    reply = talk.send("z")
    assert [message["content"] for message in talk.messages] == ["y", shown, "z", reply]
    assert reply == model.chat(talk.messages[:-1], 20, **LIVELY) and list(unfinished) == []
    talk.messages = talk.messages[:2]
    assert talk.send("z") == reply


def test_a_full_context(model):
    with pytest.warns(UserWarning, match="cut after 5 tokens: the model's context is full"):
        assert len(model.chat("y" * 590, as_tokens=True)) == 5
    with refused("context of 600 tokens is full: the messages take 595, and the reply needs max_tokens = 6"):
        model.chat("y" * 590, 6)
    talk = model.conversation("x")
    with refused("the messages take 600, and the reply needs at least one"):
        talk.send("y" * 591)
    assert talk.messages == [{"role": "system", "content": "x"}]


def test_each_family_loads_its_own_checkpoints(tmp_path):
    gpt2, llama = write_checkpoint(tmp_path / "gpt2"), write_llama(tmp_path / "llama")
    with refused("its model_type is 'llama', so use numba_nn.Llama.load"):
        nn.GPT2.load(llama)
    with refused("its model_type is 'gpt2', so use numba_nn.GPT2.load"):
        nn.Llama.load(gpt2)
    assert type(pickle.loads(pickle.dumps(nn.Llama.load(llama, device="cpu")))) is nn.Llama
    assert dir(nn.Llama) == dir(nn.GPT2)


def test_only_gpt2_may_lack_a_model_type(tmp_path):
    gpt2, llama = write_checkpoint(tmp_path / "gpt2"), write_llama(tmp_path / "llama")
    for file in (gpt2 / "config.json", llama / "config.json"):
        options = json.loads(file.read_text())
        del options["model_type"]
        file.write_text(json.dumps(options))
    assert nn.GPT2.load(gpt2, device="cpu").config.rope is None
    with refused("it has no model_type. Set that to one of llama, qwen2, qwen3"):
        nn.Llama.load(llama)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: nn.Llama("name"), "Llama.load('name')"),
        (lambda model: nn.GPT2("name", device="cpu"), "GPT2.load('name')"),
        (lambda model: nn.Llama.load(".", dtype="int8"), 'not int8…quantize="int8"'),
        (lambda model: model.generate([{"role": "user", "content": "y"}]), "the prompt holds chat messages…to chat"),
        (lambda model: model.chat([("user", "y")]), """a dict with a "role" and a "content", not ('user', 'y')"""),
        (lambda model: model.chat("y", max_new_tokens=3), 'max_new_tokens is not…max_tokens…sampling…"system"'),
    ],
)
def test_a_habit_from_another_library_is_pointed_to_its_equivalent(model, call, message):
    with refused(message):
        call(model)


@pytest.mark.parametrize(
    ("stored", "capability", "want"),
    [
        ("bfloat16", None, "float32"),
        ("bfloat16", (7, 5), "float32"),
        ("bfloat16", (8, 0), "bfloat16"),
        ("float16", (7, 5), "float16"),
        ("float32", (8, 0), "float32"),
    ],
)
def test_a_llama_s_default_precision(stored, capability, want, tmp_path):
    folder = write_llama(tmp_path, LLAMA | {"torch_dtype": stored})
    assert nn.Llama.load(folder, device=Emulator(capability) if capability else "cpu").dtype.name == want


def chat_command(folder, stdin, *options):
    with patch("sys.stdin", stdin):
        return main(["chat", "--model", str(folder), "--device", "cpu", "--max-tokens", "9", *options])


def test_the_command_answers_each_line_of_a_pipe(tmp_path, capsys):
    model = nn.GPT2.load(write_chat_model(tmp_path), device="cpu")
    first, second = (model.conversation("x", 9, repetition_penalty=1.1, **LIVELY) for _ in range(2))
    want = [first.send("é"), first.send("z"), second.send("z")]
    stdin = io.TextIOWrapper(io.BytesIO("é\r\n\r\nz\r\n/clear\r\nz".encode("utf-8-sig")))
    assert chat_command(tmp_path, stdin, "--system=x", "--temperature=3", "--seed=5", "--repetition-penalty=1.1") == 0
    assert capsys.readouterr().out == "".join(reply + "\n" for reply in want)


@pytest.mark.parametrize(("content", "message"), [(b"y" * 600, "is full"), ("é".encode("utf-16"), "stdin is not")])
def test_the_command_ends_at_an_error_in_a_pipe(content, message, tmp_path, capsys):
    assert chat_command(write_chat_model(tmp_path), io.TextIOWrapper(io.BytesIO(content + b"\nz\n"))) == 1
    out, err = capsys.readouterr()
    assert not out and message in err


def test_in_a_terminal_the_command_outlives_ctrl_c_and_a_full_context(tmp_path, capsys):
    model = nn.GPT2.load(write_chat_model(tmp_path), device="cpu")
    terminal = io.StringIO("interrupted\n" + "y" * 600 + "\nz\n")
    terminal.isatty = lambda: True
    prefill = Decoder.prefill_batch

    def interrupt_the_first(decoder, prompts):
        if "interrupted" in model.tokenizer.decode(prompts[0]):
            raise KeyboardInterrupt
        prefill(decoder, prompts)

    with patch.object(Decoder, "prefill_batch", interrupt_the_first):
        assert chat_command(tmp_path, terminal) == 0
    out, err = capsys.readouterr()
    assert out == f"\n\n{model.chat('z', 9)}\n" and "is full" in err and "To leave, press Ctrl-D" in err
