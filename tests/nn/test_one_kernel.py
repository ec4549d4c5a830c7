"""The decode step as one kernel: against the CPU, in any batch, and on a card that is smaller or shared."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoints import LLAMA, ODD, QWEN2, QWEN3, SMALL, random_gpt2, random_llama, step_logits, write_llama
from every_network_kernel import check_step, check_step_in_launches
from numba_fem.runtime import get_device
from numba_fem.runtime.device.driver import DriverError
from numba_fem.runtime.lang.bulk_copies import BULK_COPIES
from numba_nn.ops.quantised import QuantisedMatrix
from numba_nn.transformer.one_kernel.layout import form_for, tiling_of
from numba_nn.transformer.one_kernel.ring import PIECES
from samples import run_python
from stand_ins import emulated_hopper

ONE_LAYER = {"num_hidden_layers": 1, "max_position_embeddings": 5000}
WIDE = LLAMA | ONE_LAYER | {"hidden_size": 1160, "intermediate_size": 9001, "head_dim": 128, "vocab_size": 9000}
LONG = QWEN3 | {"head_dim": 64, "max_position_embeddings": 5000}
POSITIONS = [0, 1, 127, 128, 129, 512, 513, 767, 768, 4999, 31, 300, 2000, 5, 6, 7]


@pytest.fixture
def hopper(gpu):
    if get_device(gpu).capability < BULK_COPIES:
        pytest.skip("this card decodes with separate launches")
    return get_device(gpu)


@pytest.mark.parametrize(
    ("config", "dtype", "quantize", "positions"),
    [
        (WIDE, "bfloat16", None, [600]),
        (WIDE, "float16", "int4", POSITIONS),
        (WIDE, "float32", "int8", [3, 900, 40]),
        (QWEN2 | ONE_LAYER | {"head_dim": 250}, "float16", "int8", [700]),
    ],
)
def test_a_step_is_the_cpus(gpu, config, dtype, quantize, positions):
    check_step(gpu, config, dtype, quantize, positions)


@pytest.mark.slow
def test_a_batch_with_a_split_head_in_the_emulator():
    config = ODD | {"n_layer": 1, "n_head": 1, "n_inner": 300, "n_positions": 600}
    check_step(emulated_hopper(2), config, "float16", "int8", [520, 3])


def test_separate_launches_give_the_same_step(gpu):
    check_step_in_launches(gpu, LONG, "bfloat16", "int4", [0, 129, 700])


def test_a_sequence_has_the_same_bits_in_any_batch(gpu, tmp_path):
    model = random_llama(tmp_path, LONG, dtype="bfloat16", device=gpu)
    alone = np.concatenate([step_logits(model, [position]) for position in POSITIONS])
    assert np.array_equal(step_logits(model, POSITIONS), alone)
    assert np.array_equal(step_logits(model, POSITIONS[4:7]), alone[4:7])


def test_a_text_repeats_exactly_while_the_ring_is_refilled_at_once(gpu, tmp_path):
    """A batch of this width leaves room for only two slots."""
    model = random_gpt2(tmp_path, SMALL | {"n_layer": 2}, dtype="float16", device=gpu)
    first = step_logits(model, [1] * 16)
    assert all(np.array_equal(step_logits(model, [1] * 16), first) for _ in range(200))


@pytest.mark.parametrize(("multiprocessors", "shared_bytes"), [(1, 99 << 10), (5, 60 << 10)])
def test_a_smaller_card_gives_the_same_bits(hopper, multiprocessors, shared_bytes, monkeypatch, tmp_path):
    positions = [position for position in POSITIONS if position <= 512]
    want = step_logits(random_llama(tmp_path, LONG, dtype="bfloat16", device=hopper), positions)
    monkeypatch.setattr(hopper, "multiprocessors", multiprocessors)
    monkeypatch.setattr(hopper, "shared_bytes", shared_bytes)
    assert np.array_equal(step_logits(random_llama(tmp_path, LONG, dtype="bfloat16", device=hopper), positions), want)


def test_more_blocks_than_can_run_at_once_are_refused_and_do_not_hang(hopper, monkeypatch, tmp_path):
    monkeypatch.setattr(hopper, "multiprocessors", hopper.multiprocessors + 1)
    with pytest.raises(DriverError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        step_logits(random_llama(tmp_path, LONG, dtype="bfloat16", device=hopper), [3])


def test_steps_end_while_other_streams_and_processes_fill_the_card(hopper, tmp_path):
    torch = pytest.importorskip("torch")
    options = {"temperature": 0, "stop_at_end": False, "as_tokens": True}
    model = random_llama(tmp_path, LONG, dtype="bfloat16", device=hopper)
    want = model.generate([1, 2], 2000, **options)
    folder = write_llama(tmp_path / "other", LONG)
    loading = f"numba_nn.Llama.load(r'{folder}', dtype='bfloat16')"
    program = f"import numba_nn; print({loading}.generate([1, 2], 2000, **{options}))"
    x, stream = torch.ones(4096, 4096, device="cuda"), torch.cuda.Stream()
    with ThreadPoolExecutor() as threads:
        others = [threads.submit(run_python, "-c", program) for _ in range(2)]
        while not all(other.done() for other in others):
            with torch.cuda.stream(stream):
                for _ in range(10):
                    x @ x
            assert model.generate([1, 2], 100, **options) == want[:100]
            stream.synchronize()
    assert [other.result().stdout for other in others] == [f"{want}\n"] * 2


@settings(max_examples=500)
@given(
    width=st.integers(1, 8192),
    mlp_width=st.integers(1, 1 << 15),
    rows=st.integers(1, 300_000),
    layers=st.integers(1, 100),
    card=st.tuples(st.integers(1, 200), st.sampled_from([99 << 10, 227 << 10])),
    precision=st.tuples(st.sampled_from(["f2", "f4"]), st.sampled_from([0, 4, 8])),
    sequences=st.integers(1, 16),
    layer=st.sampled_from([(False, 1), (True, 1), (False, 2)]),
)
def test_every_tiling_fits_and_covers_its_matrix(width, mlp_width, rows, layers, card, precision, sequences, layer):
    gated, terms = layer
    (blocks, shared_bytes), dtype, bits = card, np.dtype(precision[0]), precision[1]
    device = SimpleNamespace(capability=(9, 0), shared_bytes=shared_bytes)
    config = SimpleNamespace(width=width, mlp_width=mlp_width, layers=layers, heads=1, head_size=64)
    form = form_for(device, config, dtype, terms, sequences)
    assert (form is None) == (form_for(device, config, dtype, terms, 1) is None)  # or a batch would change a text
    if form is None:
        assert shared_bytes < 100 << 10
        return
    for columns, own_terms in (width, terms), (mlp_width, 1):
        row_chunks = -(-columns // 32 * (1 + bits) // 4) | 1 if bits else -(-columns * dtype.itemsize // 16)
        weight = QuantisedMatrix(values=None, rows=rows, columns=columns, stride=0, bits=bits)
        tiling = tiling_of(form, blocks, SimpleNamespace(weight=weight, gated=gated), row_chunks, own_terms)
        assert tiling.share * blocks >= rows
        assert tiling.share % tiling.band == 0
        assert tiling.round % tiling.band == 0 or tiling.share <= tiling.round
        assert (tiling.spans - 1) * tiling.span < columns <= tiling.spans * tiling.span
        assert own_terms * tiling.span * (tiling.spans if tiling.keeps_x else 1) <= form.room.input_columns
        assert tiling.keeps_x or columns != width or (form.sequences > 1 and own_terms == 1)  # a norm needs all of x
        assert tiling.band * tiling.pitch <= form.room.end - form.room.ring
        assert tiling.band // tiling.piece <= PIECES
