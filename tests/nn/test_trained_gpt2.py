"""distilgpt2, by its name on the Hugging Face Hub. The answers are those of transformers 5.27 in float64."""

import numpy as np
import pytest

import numba_nn as nn
from checkpoints import PASSAGE, TRAINED, perplexity, require_trained

PROMPT = "The naïve engineer checked the bridge and found"


@pytest.fixture(scope="module", autouse=True)
def reachable():
    require_trained()


@pytest.mark.parametrize(("dtype", "most_error"), [("float32", 5e-4), ("float16", 0.15)])
def test_logits_and_text(device, dtype, most_error):
    gpt = nn.GPT2.load(TRAINED, dtype=dtype, device=device)
    tokens = gpt.tokenizer.encode(PROMPT)
    assert tokens == [464, 41492, 11949, 10667, 262, 7696, 290, 1043]
    got = gpt.logits(tokens)[range(8), [383, 11, 11, 262, 3091, 290, 1043, 326]]
    want = [-26.705, -49.8539, -65.5788, -58.3108, -58.9701, -71.7593, -73.0618, -52.9212]
    assert np.abs(got - want).max() < most_error
    assert gpt.generate(PROMPT, 10, temperature=0) == " that the bridge was not in the right shape."


@pytest.mark.parametrize(("quantize", "most_loss"), [(None, 1e-4), ("int8", 0.02), ("int4", 0.2)])
def test_perplexity(device, quantize, most_loss):
    gpt = nn.GPT2.load(TRAINED, quantize=quantize, device=device)
    tokens = gpt.tokenizer.encode(PASSAGE.read_text(encoding="utf-8"))[:200]
    assert perplexity(gpt, tokens) == pytest.approx(51.6818, most_loss)


def test_a_model_in_the_cache_loads_without_a_word(capfd):
    nn.GPT2.load(TRAINED, device="cpu")
    capfd.readouterr()
    nn.GPT2.load(TRAINED, device="cpu")
    assert "Fetching" not in capfd.readouterr().err
