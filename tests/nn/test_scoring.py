"""Log-probabilities, and the logits of several sequences."""

import numpy as np
import pytest
from scipy.special import log_softmax

from checkpoints import END, ODD, random_gpt2, random_tensors, random_tokens
from networks import refused
from reference import transformer as reference

CONFIG = ODD | {"n_positions": 200}


@pytest.fixture(scope="module")
def gpt(device, tmp_path_factory):
    return random_gpt2(tmp_path_factory.mktemp("gpt"), CONFIG, device=device)


def expected(tokens):
    chances = log_softmax(reference.gpt2(CONFIG, random_tensors(CONFIG), tokens[:-1]), 1)
    return chances[range(len(chances)), tokens[1:]]


def assert_scores(got, tokens, given):
    assert (got.dtype, got.shape) == (np.float32, (len(tokens) - given,))
    assert np.abs(got - expected(tokens)[given - 1 :]).max() < 5e-4


@pytest.mark.parametrize("given", [1, 70, 199])
def test_more_tokens_than_have_their_logits_at_once(gpt, given):
    tokens = random_tokens(200)
    assert_scores(gpt.score(tokens[:given], tokens[given:]), tokens, given)


def test_texts_are_scored_as_their_tokens_are(gpt):
    b, c, space_a = 98, 99, 258
    assert_scores(gpt.score("b ac"), [b, space_a, c], 1)
    assert_scores(gpt.score("", "b ac"), [END, b, space_a, c], 1)
    assert_scores(gpt.score("cb ", "ac"), [c, b, space_a, c], 2)  # a token spans the two
    assert_scores(gpt.score([c, b], " ac"), [c, b, space_a, c], 2)
    assert [gpt.score(*texts).shape for texts in ([""], ["b"])] == [(0,)] * 2


@pytest.mark.parametrize(
    ("batch", "pairs"),
    [
        ([["abc", [1, 2]]], [["abc"], [[1, 2]]]),
        (["x", ["yes", "no"]], [["x", "yes"], ["x", "no"]]),
        ([["x", "yy"], "no"], [["x", "no"], ["yy", "no"]]),
        ([np.array([[1, 2], [3, 4]]), [[5], [6, 7]]], [[[1, 2], [5]], [[3, 4], [6, 7]]]),
    ],
)
def test_a_batch_of_scores(gpt, batch, pairs):
    assert [scores.tolist() for scores in gpt.score(*batch)] == [gpt.score(*pair).tolist() for pair in pairs]


def test_a_batch_of_logits(gpt):
    sequences = [random_tokens(length) for length in range(1, 19)]
    assert np.array_equal(gpt.logits(sequences, last=True), [gpt.logits(one, last=True) for one in sequences])
    assert [rows.shape for rows in gpt.logits([[1, 2], [], [3]])] == [(2, 261), (0, 261), (1, 261)]
    both = gpt.logits(np.array([[1, 2, 3], [4, 5, 6]]))
    assert both.shape == (2, 3, 261) and np.array_equal(both[1], gpt.logits([4, 5, 6]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([["a", "b"], ["c"] * 3], "there are 3 continuations for 2 texts"),
        ([[1] * 200, [2]], "there are 201 tokens, but the model's context is 200"),
        (["a", [261]], "the continuation of the text[0] is 261"),
        (["b", ""], "the continuation of the text is empty"),
        ([[1], ["a", ""]], "the continuation of text 1 is empty"),
        ([[{"role": "user", "content": "a"}], "b"], "the text holds chat messages…encode_chat"),
        ([["a", 5]], "text 1 must be a string, or token ids"),
    ],
)
def test_what_cannot_be_scored(gpt, arguments, message):
    with refused(message):
        gpt.score(*arguments)


def test_an_overflow_is_not_a_score(device, tmp_path):
    tensors = random_tensors(ODD)
    tensors["h.0.mlp.c_fc.bias"][0], tensors["h.0.mlp.c_proj.weight"][0] = 3e38, 10
    with refused("the logits are not finite"):
        random_gpt2(tmp_path, ODD, tensors, device=device).score([1, 2, 3])
