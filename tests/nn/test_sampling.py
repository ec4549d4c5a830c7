"""The kernel that draws a token, on logits of our choice."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from numba_fem.runtime import get_device
from numba_nn.ops.matrix import uploaded
from numba_nn.transformer import race, sampling
from stand_ins import Emulator


def drawn(machine, logits, temperature, top_k=0, top_p=1, seeds=(0,), rounds=1, penalty=1, text=(0,)):
    """A row for each round, and a column for each seed."""
    device, rows = get_device(machine), len(seeds)
    sampler = sampling.Sampler(device, uploaded(device, np.tile(logits, (rows, 1)).astype("f4")))
    sampler.start(
        [text] * rows, sampling.SamplingSettings(temperature and 1 / temperature, top_k, top_p, penalty), seeds, 0
    )
    for launch in sampler.launches * rounds:
        launch()
    device.synchronize()
    return np.array([sampler.tokens(count) for count in range(rounds)])


def chances(logits, temperature, top_k, top_p):
    """By sorting. As in transformers, top_p applies to what top_k leaves."""
    scores = logits.astype(float) / temperature
    order = np.argsort(-scores)
    scores[order[top_k or len(scores) :]] = -np.inf
    ordered = special.softmax(scores)[order]
    scores[order[np.cumsum(ordered) - ordered >= top_p]] = -np.inf
    return special.softmax(scores)


@pytest.mark.parametrize(
    "options", [(1, 0, 1), (0.6, 0, 1), (2, 7, 1), (1, 0, 0.8), (1.5, 12, 0.7), (1, 1, 1), (1, 0, 1e-9)]
)
def test_frequencies_match_the_distribution(device, options):
    logits = np.random.default_rng(1).normal(-300, 1.2, 37).astype("f4")
    tokens = drawn(device, logits, *options, seeds=range(20_000), rounds=8)
    counts, want = np.bincount(tokens.ravel(), minlength=37), chances(logits, *options) * tokens.size
    assert not counts[want == 0].any()
    assert (want > 0).sum() == 1 or stats.chisquare(counts[want > 0], want[want > 0]).pvalue > 1e-3


def test_a_long_tail_gets_its_share_and_draws_are_independent(device):
    """Each token of the tail has a chance of 1e-5. A draw must not follow from the last, or from the next seed's."""
    logits = np.append(np.zeros(50_256), np.log(50_256))
    is_tail = drawn(device, logits, 1, seeds=range(500), rounds=8) < 50_256
    for trials in (
        is_tail,
        is_tail[1:] ^ is_tail[:-1],
        is_tail[:, 1:] ^ is_tail[:, :-1],
        is_tail[1:, :-1] ^ is_tail[:-1, 1:],
    ):
        assert stats.binomtest(int(trials.sum()), trials.size).pvalue > 1e-3


def test_a_gpu_draws_what_the_cpu_does(machine):
    @settings(max_examples=10 if isinstance(machine, Emulator) else 100)
    @given(
        st.sampled_from([2, 37, 4097, 16_390]),
        st.sampled_from([0, 0.7, 3]),
        st.sampled_from([0, 1, 30]),
        st.sampled_from([1, 0.5]),
        st.integers(0, 99),
    )
    def check(vocabulary, temperature, top_k, top_p, seed):
        logits = np.random.default_rng(seed).normal(-300, 2, vocabulary).astype("f4")
        tokens = drawn(machine, logits, temperature, top_k, top_p, [seed, -seed])
        assert np.array_equal(tokens, drawn("cpu", logits, temperature, top_k, top_p, [seed, -seed]))
        assert chances(logits, temperature or 1e-9, top_k, top_p)[tokens].all()

    check()


def test_ties_and_extreme_temperatures(machine):
    logits = np.full(5000, -260, "f4")
    logits[[4100, 9, 4999]] = -251
    assert drawn(machine, logits, 0).item() == 9
    for options in (1e-30, 0, 1), (1e30, 2, 1), (1, 0, 0.1):
        assert set(drawn(machine, logits, *options, seeds=range(12)).flat) == {9, 4100, 4999}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_logits_that_are_not_finite_draw_no_token(machine, bad):
    for temperature in 0, 1:
        assert drawn(machine, np.append(np.zeros(99), bad), temperature).item() == race.NOT_FINITE


@pytest.mark.parametrize("options", [(0, 0, 1), (1, 0, 0.6), (1, 5, 1)])
def test_a_vocabulary_with_more_groups_than_threads(machine, options):
    logits = np.random.default_rng(0).normal(0, 2, 151_936).astype("f4")
    logits[[131_080, 140_000, 151_935]] = 20, 21, 20.5
    token = drawn(machine, logits, *options, seeds=[3]).item()
    assert token == drawn("cpu", logits, *options, seeds=[3]).item()
    assert chances(logits, options[0] or 1e-9, *options[1:])[token] > 0.1


@pytest.mark.parametrize(("shift", "penalty", "want"), [(0, 2, [7, 299]), (-20, 2, [7, 299]), (0, 0.5, [200, 200])])
def test_a_penalty_weighs_on_the_prompt_and_on_what_was_drawn(machine, shift, penalty, want):
    logits = np.zeros(300)
    logits[[200, 7, 299]] = 10, 9, 8
    assert drawn(machine, logits + shift, 0, rounds=2, penalty=penalty, text=[200, 200, 3]).ravel().tolist() == want
