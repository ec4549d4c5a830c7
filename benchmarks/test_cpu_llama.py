"""SmolLM2-135M-Instruct against transformers and llama.cpp, with the same threads, and each form's perplexity."""

import shutil
from functools import cache, partial
from statistics import median

import numba
import numpy as np
import pytest
from scipy.special import log_softmax

import numba_nn as nn
from checkpoints import PASSAGE
from targets import CPU_PROMPTS, GGUF_FORMS

NAME, PROMPT, NEW = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 64
WINDOW = 320  # llama-perplexity scores the second half of each window of a text, so all perplexities here do
THREADS = numba.config.NUMBA_NUM_THREADS


@cache
def ours(quantize=None):
    try:
        return nn.Llama.load(NAME, quantize=quantize, device="cpu")
    except nn.InputError as error:
        pytest.skip(str(error))


def form_of(quantize):
    return quantize or "bfloat16"


@pytest.fixture
def tokens():
    return ours().tokenizer.encode(PASSAGE.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def theirs():
    """It has its default threads: once Numba has loaded OpenMP, `set_num_threads` can slow it sevenfold."""
    torch = pytest.importorskip("torch")
    assert torch.get_num_threads() == THREADS, "set OMP_NUM_THREADS and NUMBA_NUM_THREADS alike"
    ours()
    with torch.inference_mode():
        yield pytest.importorskip("transformers").LlamaForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()


@pytest.fixture(scope="module")
def llama_cpp():
    pytest.importorskip("gguf")
    import llama_cpp_peer

    if not all(map(shutil.which, llama_cpp_peer.PROGRAMS)):
        pytest.skip("llama.cpp's programs are not on the path")
    return llama_cpp_peer


@pytest.fixture(scope="module")
def gguf_files(llama_cpp, theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    files = {form: folder / f"{form}.gguf" for form in GGUF_FORMS}
    llama_cpp.write_gguf(theirs, pytest.importorskip("transformers").AutoTokenizer.from_pretrained(NAME), files["F16"])
    for form in files.keys() - {"F16"}:
        llama_cpp.quantise(files["F16"], files[form], form)
    yield files
    shutil.rmtree(folder)


def greedily(model, prompts):
    return model.generate(prompts, NEW, temperature=0, stop_at_end=False, as_tokens=True)


def perplexity(model, tokens):
    windows = np.reshape(tokens[: len(tokens) // WINDOW * WINDOW], (-1, WINDOW))
    chances = [log_softmax(model.logits(window[:-1])[WINDOW // 2 :].astype(float), 1) for window in windows]
    return float(np.exp(-np.take_along_axis(np.array(chances), windows[:, WINDOW // 2 + 1 :, None], 2).mean()))


@pytest.mark.parametrize("quantize", [None, "int8", "int4"])
def test_decode(measure, tokens, quantize):
    work = partial(greedily, ours(quantize), tokens[:PROMPT])
    figure = measure(f"decode: {form_of(quantize)}", work, rounds=9, each=NEW)
    figure["perplexity"] = round(perplexity(ours(quantize), tokens), 2)


def test_decode_of_a_batch(measure, tokens):
    prompts = [tokens[first : first + PROMPT] for first in range(16)]
    measure("decode: bfloat16, 16 prompts", partial(greedily, ours(), prompts), rounds=3, each=16 * NEW)


@pytest.mark.parametrize(("quantize", "length"), [*((None, n) for n in CPU_PROMPTS), ("int8", 1024), ("int4", 1024)])
def test_prefill(measure, tokens, quantize, length):
    work = partial(ours(quantize).logits, (2 * tokens)[:length], last=True)
    measure(f"prefill of {length:,}: {form_of(quantize)}", work, rounds=5)


def test_their_decode(measure, tokens, theirs):
    ids = pytest.importorskip("torch").tensor([tokens[:PROMPT]])
    work = partial(theirs.generate, ids, do_sample=False, max_new_tokens=NEW, eos_token_id=None, pad_token_id=0)
    assert work()[0, PROMPT:].tolist() == greedily(ours(), tokens[:PROMPT])
    measure("decode: transformers, float32", work, rounds=5, each=NEW)


@pytest.mark.parametrize("length", CPU_PROMPTS)
def test_their_prefill(measure, tokens, theirs, length):
    tokens = (2 * tokens)[:length]
    work = partial(theirs, pytest.importorskip("torch").tensor([tokens]), use_cache=False, logits_to_keep=1)
    assert np.abs(work().logits[0, 0].numpy() - ours().logits(tokens, last=True)).max() < 2e-3
    measure(f"prefill of {length:,}: transformers, float32", work, rounds=5)


@pytest.mark.unrehearsed
@pytest.mark.parametrize("form", GGUF_FORMS)
def test_llama_cpp(figures, software, llama_cpp, gguf_files, tokens, form):
    """Its decoding leaves out the prompt's pass and the sampling, which ours includes."""
    path = gguf_files[form]
    decode = llama_cpp.bench(path, THREADS, rounds=3, new=NEW, depth=PROMPT)
    prefill = llama_cpp.bench(path, THREADS, rounds=1, prompt=1024)
    theirs = llama_cpp.perplexity(path, PASSAGE, WINDOW, THREADS)
    if form == "F16":  # so the file holds the same model
        assert theirs == pytest.approx(perplexity(ours(), tokens), 1e-3)

    def seconds(record, each):
        return float(f"{median(record['samples_ns']) / 1e9 / each:.4g}")

    software["llama.cpp"] = decode["build_commit"]
    figures[f"decode: llama.cpp, {form}"] = {"seconds": seconds(decode, NEW), "perplexity": round(theirs, 2)}
    figures[f"prefill of 1,024: llama.cpp, {form}"] = {"seconds": seconds(prefill, 1)}
