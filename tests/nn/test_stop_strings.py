"""Stop strings and the repetition penalty."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkpoints import ODD, random_gpt2, random_tensors
from networks import refused
from numba_nn.transformer.text_stream import StopStrings
from reference import transformer as reference

LIVELY = {"temperature": 3, "seed": 5, "stop_at_end": False}


@pytest.fixture(scope="module")
def gpt(device, tmp_path_factory):
    return random_gpt2(tmp_path_factory.mktemp("gpt"), device=device)


@given(st.lists(st.text("abc", max_size=3)), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_text_is_shown_as_soon_as_it_cannot_be_part_of_a_stop_string(pieces, strings):
    stops, read, shown = StopStrings(strings), "", ""
    for piece in pieces:
        read += piece
        shown += stops.feed(piece)
        if found := [read.index(string) for string in strings if string in read]:
            assert stops.is_found and shown + stops.feed("ab") + stops.rest() == read[: min(found)]
            return
        held = [size for string in strings for size in range(len(string)) if read.endswith(string[:size])]
        assert shown == read[: len(read) - max(held, default=0)]
    assert not stops.is_found and shown + stops.rest() == read


def test_a_stop_string_spans_tokens_and_ends_only_its_own_text(gpt):
    whole, other = gpt.generate(["a", "b"], 40, **LIVELY | {"seed": [5, 6]})
    stop = whole[12:16]
    want = whole[: whole.index(stop)]
    assert want and stop not in other
    assert gpt.generate(["a", "b"], 40, stop=["never", stop], **LIVELY | {"seed": [5, 6]}) == [want, other]
    assert "".join(gpt.stream("a", 40, stop=stop, **LIVELY)) == want
    tokens = gpt.generate("a", 40, stop=stop, as_tokens=True, **LIVELY)
    assert tokens == list(gpt.stream("a", 40, stop=stop, as_tokens=True, **LIVELY))
    assert stop in gpt.tokenizer.decode(tokens) and len(tokens) < 25


def test_the_prompt_and_an_unfinished_stop_string_stop_nothing(gpt):
    whole = gpt.generate("xyz", 9, **LIVELY)
    stops = ["xyz", "z" + whole[0], whole[-2:] + "more"]
    assert gpt.generate("xyz", 9, stop=stops, **LIVELY) == "".join(gpt.stream("xyz", 9, stop=stops, **LIVELY)) == whole


def test_a_repetition_penalty_is_that_of_its_definition(gpt):
    prompts, options = [[5, 9, 5], [200]], {"temperature": 0, "as_tokens": True, "stop_at_end": False}
    plain = gpt.generate(prompts, 20, **options)
    penalised = gpt.generate(prompts, 20, repetition_penalty=1.01, **options)
    for text, new in zip(prompts, penalised, strict=True):
        rows = reference.gpt2(ODD, random_tensors(ODD), text + new)[len(text) - 1 : -1]
        for count, (logits, token) in enumerate(zip(rows, new, strict=True)):
            logits[np.unique(text + new[:count])] *= 1.01  # all are negative
            assert logits[token] > logits.max() - 1e-3
    assert penalised != plain == gpt.generate(prompts, 20, **options)


@pytest.mark.parametrize(
    "options", [{"stop": ""}, {"stop": [5]}, {"stop": b"a"}, {"repetition_penalty": 0}, {"repetition_penalty": None}]
)
def test_bad_options(gpt, options):
    with refused(f"{next(iter(options))} must be a"):
        gpt.stream("a", 1, **options)
