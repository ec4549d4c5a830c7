"""Continuing prompts: batches, streams, the end of a text and of the context."""

from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_nn as nn
from checkpoints import END, ODD, random_gpt2, random_tensors, random_tokens, write_checkpoint
from networks import refused
from reference import transformer as reference
from stand_ins import Emulator

CONTEXT = ODD["n_positions"]
IDS = {"as_tokens": True, "stop_at_end": False}
LIVELY = {"temperature": 3, "seed": 5}  # a random model's likeliest token is mostly the last one again


@pytest.fixture(scope="module")
def gpt(device, tmp_path_factory):
    return random_gpt2(tmp_path_factory.mktemp("gpt"), device=device)


def assert_among_likeliest(window, token, count):
    logits = reference.gpt2(ODD, random_tensors(ODD), window)[-1]
    assert logits[token] > np.sort(logits)[-count] - 1e-3


@pytest.mark.parametrize(("options", "count"), [({"temperature": 0}, 1), ({"top_k": 3, **LIVELY}, 3)])
def test_each_token_follows_from_all_before_it(gpt, options, count):
    text = random_tokens(5)
    for token in gpt.generate(text, CONTEXT - 5, **IDS, **options):
        assert_among_likeliest(text, token, count)
        text.append(token)
    assert len(text) == CONTEXT


@pytest.mark.parametrize("length", [5, CONTEXT + 9])
def test_the_window_slides_by_halves(gpt, length):
    prompt = random_tokens(length)
    tokens, window = gpt.generate(prompt, 90, top_k=3, slide=True, **IDS, **LIVELY), prompt[-CONTEXT:]
    for token in tokens:
        assert_among_likeliest(window, token, 3)
        window = [*window, token] if len(window) < CONTEXT else [*window, token][-CONTEXT // 2 :]
    assert len(tokens) == 90


@pytest.mark.parametrize("options", [{}, {"top_k": 40, "top_p": 0.9}, {"slide": True, "max_tokens": 60}])
def test_each_prompt_of_a_batch_gives_what_it_gives_alone(gpt, options):
    """There are more than run at once."""
    prompts = [random_tokens(length) for length in (0, 35, *range(1, 18))]
    options = {"max_tokens": 12, "temperature": 3, **IDS} | options
    alone = [gpt.generate(prompt or "", seed=seed, **options) for seed, prompt in enumerate(prompts)]
    assert gpt.generate(prompts, seed=range(len(prompts)), **options) == alone


def test_a_batch_with_more_steps_than_the_ring_of_tokens_holds(device, tmp_path):
    config, prompts = ODD | {"n_layer": 1}, [[1, 2, 3], [4]]
    gpt, on_cpu = (random_gpt2(tmp_path, config, device=on) for on in (device, "cpu"))
    assert gpt.generate(prompts, 10, **LIVELY) == [on_cpu.generate(prompt, 10, **LIVELY) for prompt in prompts]


def test_forms_of_a_prompt(gpt):
    ids, text = gpt.tokenizer.encode("the"), gpt.generate("the", 9, **LIVELY)
    assert gpt.generate(["the", ids, tuple(ids), np.array(ids, "u2")], 9, **LIVELY) == [text] * 4
    for batch in np.array([ids, ids]), np.array(["the"] * 2), np.array(["the"] * 2, object):
        assert gpt.generate(batch, 9, temperature=np.float16(3), seed=np.array([5, 5])) == [text] * 2
    assert gpt.generate("", 9, **LIVELY) == gpt.generate([END], 9, **LIVELY) == "".join(gpt.stream([], 9, **LIVELY))
    assert (gpt.generate([], 9), gpt.generate("the", 0), gpt.logits([]).shape) == ([], "", (0, ODD["vocab_size"]))


def test_a_seed_repeats_a_text_and_without_one_they_differ(gpt):
    texts = [tuple(gpt.generate("a", 20, temperature=3, seed=seed, **IDS)) for seed in (1, 1, 2**64 - 1, None, None)]
    assert texts[0] == texts[1] and len(set(texts)) == 4


def test_the_end_of_a_text_stops_only_that_text(gpt, tmp_path):
    whole = gpt.generate(["a", "b"], 20, **IDS, **LIVELY | {"seed": [1, 2]})
    end = next(token for token in whole[0][3:] if token not in whole[0][:3] + whole[1])
    stopping = random_gpt2(tmp_path, ODD | {"eos_token_id": end}, device=gpt.device)
    texts = stopping.generate(["a", "b"], 20, as_tokens=True, **LIVELY | {"seed": [1, 2]})
    assert texts == [whole[0][: whole[0].index(end)], whole[1]]
    assert stopping.generate("a", 20, **IDS, **LIVELY | {"seed": 1}) == whole[0]


def test_a_stream_gives_the_text_and_is_not_disturbed_by_others(gpt):
    texts = gpt.generate(["a", "bc"], 30, **LIVELY)
    next(gpt.stream("left unfinished", 30))
    turns = list(zip_longest(gpt.stream("a", 30, **LIVELY), gpt.stream("bc", 30, **LIVELY), fillvalue=""))
    assert len(turns) > 5 and ["".join(pieces) for pieces in zip(*turns, strict=True)] == texts


def test_three_idle_caches_are_kept(gpt):
    def caches_allocated_by_five_streams():
        with patch.object(gpt.device, "require", wraps=gpt.device.require) as require:
            streams = [gpt.stream("a", 2, **IDS) for _ in range(5)]
            assert len(list(zip(*streams, strict=True))) == 2
        return sum("the cache of keys and values" in call.args for call in require.call_args_list)

    caches_allocated_by_five_streams()
    assert caches_allocated_by_five_streams() == 2


def test_threads_share_a_model(gpt):
    def work(seed):
        return gpt.generate(random_tokens(seed + 1), 20, temperature=3, seed=seed, **IDS)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(12))) == list(map(work, range(12)))


def test_no_piece_ends_inside_a_character(tmp_path):
    tokenizer = random_gpt2(tmp_path, device="cpu").tokenizer

    def pieces(tokens):
        stream = tokenizer.stream([END])
        return list(filter(None, [*(stream.feed([token]) for token in tokens), stream.rest()]))

    @settings(max_examples=200)
    @given(st.text("th aéñ☕😀\N{REPLACEMENT CHARACTER}", min_size=1))
    def check(text):
        assert "".join(pieces(tokenizer.encode(text))) == text

    check()
    assert pieces(tokenizer.encode("aé😀b")) == ["aé", "😀", "b"]
    assert pieces(tokenizer.encode("b😀")[:-1]) == ["b", "\N{REPLACEMENT CHARACTER}"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gpt: gpt.generate([1, 261], 1), "the prompt[1] is 261, but token ids run from 0 to 260"),
        (lambda gpt: gpt.generate([[1], [-1]], 1), "prompt 1[0] is -1"),
        (lambda gpt: gpt.generate([1.0], 1), "whole numbers"),
        (lambda gpt: gpt.generate(b"a", 1), "must be a string, or token ids in a list or an array, not bytes"),
        (lambda gpt: gpt.generate("\ud800", 1), "not valid Unicode"),
        (lambda gpt: gpt.stream("xyz", 46), "has a length of 3 and max_tokens is 46, but the model's context is 48"),
        (lambda gpt: gpt.stream(["a", "b"]), "stream takes one prompt"),
        (lambda gpt: gpt.generate("a", -1), "max_tokens must be a whole number, at least 0"),
        (lambda gpt: gpt.generate("a", 1, temperature=np.nan), "temperature must be a finite number"),
        (lambda gpt: gpt.generate("a", 1, top_k=1.5), "top_k must be a whole number"),
        (lambda gpt: gpt.generate("a", 1, top_p=0), "top_p must be a finite number, above 0 and at most 1"),
        (lambda gpt: gpt.generate(["a", "b"], 1, seed=[1]), "1 seeds for 2 prompts"),
        (lambda gpt: gpt.logits([261]), "tokens[0] is 261"),
        (lambda gpt: gpt.logits("a"), "pass tokenizer.encode(text)"),
        (lambda gpt: gpt.logits([[[1]]]), "sequence 0 must be one sequence of token ids"),
        (lambda gpt: gpt.logits([1] * 49), "there are 49 tokens, but the model's context is 48"),
    ],
)
def test_bad_input_is_refused_before_any_launch(call, message, tmp_path):
    card = Emulator()
    gpt = nn.GPT2.load(write_checkpoint(tmp_path), device=card)
    with refused(message):
        call(gpt)
    assert card.launched == []
