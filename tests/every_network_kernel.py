"""Small calls that between them launch every GPU kernel of numba_nn, with their answers checked."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from ml_dtypes import bfloat16

import numba_nn as nn
from checkpoints import (
    ODD,
    QWEN3,
    llama_tensors,
    random_gpt2,
    random_llama,
    random_tokens,
    step_logits,
    stepwise_logits,
)
from networks import (
    assert_as_layers,
    assert_near,
    assert_right,
    centred_mlp,
    expected_jacobian,
    inputs,
    random_mlp,
    residual_layers,
)
from numba_fem.runtime import get_device
from numba_nn.ops import gemv, hopper_tiles, tiles
from numba_nn.transformer.one_kernel import step
from reference import transformer as reference
from reference.llama import llama
from samples import assert_close


def normal(dtype, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def check_mlp(device, dtype, widths, rows=70, activation="gelu", output="softmax"):
    mlp = random_mlp(widths, activation, output=output, dtype=dtype, device=device)
    assert_right(mlp, inputs(mlp, rows))


def check_centring(device, dtype):
    mlp = centred_mlp((7, 20, 5), 100, dtype=dtype, device=device)
    assert_right(mlp, 100 + inputs(mlp, 9))


def check_residual_mlp(device, dtype, widths, rows, activation):
    mlp = nn.MLP.from_layers(layers := residual_layers(*widths, activation), dtype=dtype, device=device)
    assert_as_layers(mlp, layers, inputs(mlp, rows))


def check_jacobian(device, dtype, widths):
    mlp = random_mlp(widths, "gelu", output="softmax", dtype=dtype, device=device)
    assert_near(mlp.jacobian(x := inputs(mlp, 2)), expected_jacobian(mlp, x))


@contextmanager
def only_tile(tile):
    with patch.object(tiles, "choices", lambda *_: {tile: 1}), patch.object(gemv, "is_best", lambda *_: False):
        yield


def check_tile(device, dtype, tile):
    """A second block each way, and once round the ring of stages."""
    depth = tile.stages * tile.depth * 16 // np.dtype(dtype).itemsize + 1
    x, weight = normal(dtype, tile.rows + 1, depth), normal(dtype, tile.columns + 1, depth)
    with only_tile(tile):
        assert_near(nn.linear(x, weight, device=device), x.astype(float) @ weight.astype(float).T)


@contextmanager
def only_hopper_tile(tile):
    with patch.object(hopper_tiles, "best", lambda *_: tile), patch.object(gemv, "is_best", lambda *_: False):
        yield


def check_hopper_tile(device, tile):
    """A second cluster each way, and once round the ring of stages."""
    depth = tile.stages * 64 + 8
    x, weight = normal("f2", tile.rows * tile.cluster + 1, depth), normal("f2", tile.columns + 8, depth)
    with only_hopper_tile(tile):
        got = nn.linear(x, weight, activation="relu", device=device)
    assert_near(got, np.maximum(x.astype(float) @ weight.astype(float).T, 0))


def check_residual(device, dtype):
    x = normal(dtype, 3, 40)
    assert_near(nn.residual(x, x, device=device), 2 * x)


def check_softmax(device, dtype, columns, transpose=False):
    want = reference.softmax(x := normal(dtype, 3, columns))
    assert_near(nn.softmax(x, transpose=transpose, device=device), want.T if transpose else want)


def check_layer_norm(device, dtype, columns, rows=3):
    x, (weight, bias) = normal(dtype, rows, columns), normal(dtype, 2, columns)
    assert_near(nn.layer_norm(x, weight, bias, device=device), reference.layer_norm(x, weight, bias))


def check_attention(device, dtype, tokens, width):
    x = normal(dtype, tokens, width)
    assert_near(nn.attention(x, x, x, device=device), reference.attention(x, x, x))


def check_masked_attention(device, dtype, tokens):
    """Two heads share their keys, of which the first is hidden and has values of NaN."""
    q, (k, v), mask = normal(dtype, tokens, 128), normal(dtype, 2, tokens, 64), np.arange(tokens) > 0
    want = reference.attention(q, k, v, 2, mask=mask)
    v[0] = np.nan
    assert_near(nn.attention(q, k, v, 2, mask=mask, device=device), want)


def check_rms_norm(device, dtype, columns):
    x, weight = normal(dtype, 3, columns), normal(dtype, columns)
    assert_near(nn.rms_norm(x, weight, device=device), reference.rms_norm(x, weight))


def check_rope(device, dtype, options):
    x = normal(dtype, 2, 3, 9 * 6)
    assert_near(nn.rope(x, 9, device=device, **options), reference.rope(x, 9, **options))


def check_generation(device, config, prompts, sampling, loading):
    with TemporaryDirectory() as folder:
        gpt, on_cpu = (random_gpt2(Path(folder), ODD | config, device=on, **loading) for on in (device, "cpu"))
        assert gpt.generate(prompts, 2, seed=0, **sampling) == on_cpu.generate(prompts, 2, seed=0, **sampling)


def check_score(device, config, loading):
    with TemporaryDirectory() as folder:
        gpt, on_cpu = (random_gpt2(Path(folder), ODD | config, device=on, **loading) for on in (device, "cpu"))
        assert np.abs(gpt.score([1, 2, 3]) - on_cpu.score([1, 2, 3])).max() < 2e-2


def check_llama(device, config, length, dtype, most_error):
    """The last token is decoded."""
    tokens = random_tokens(length)
    with TemporaryDirectory() as folder:
        model = random_llama(Path(folder), config, dtype=dtype, device=device)
        got = stepwise_logits(model, tokens, length - 1)
    assert np.abs(got - llama(config, llama_tensors(config), tokens)[-1]).max() < most_error


def check_step(device, config, dtype, quantize, positions):
    """One decode step from random caches, against the CPU's."""
    with TemporaryDirectory() as folder:
        make = random_llama if "model_type" in config else random_gpt2
        model = make(Path(folder), config, dtype=dtype, quantize=quantize, device=device)
        on_cpu = make(Path(folder), config, dtype=dtype, quantize=quantize, device="cpu")
    got, want = step_logits(model, positions), step_logits(on_cpu, positions)
    assert np.abs(got - want).max() < {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.1}[dtype]


def check_step_in_launches(*arguments):
    """As cards before Hopper take it."""
    with patch.object(step, "form_for", lambda *_: None):
        check_step(*arguments)


def check_step_on_two_blocks(device, *arguments):
    """Each then goes round its ring of weights several times."""
    with patch.object(device, "multiprocessors", 2):
        check_step(device, *arguments)


def check_weight_derivatives(device):
    """Of the slope c . dN/dx = c . W' (tanh'(W x + b) a), by the complex step."""
    random = np.random.default_rng(0)
    weights, (x, c) = random.normal(size=13), random.normal(size=(2, 5, 2))

    def slope(flat):
        W, b, a = flat[:6].reshape(3, 2), flat[6:9], flat[9:12]
        return (c * ((a / np.cosh(x @ W.T + b) ** 2) @ W)).sum()

    device = get_device(device)
    network = nn.MLP([np.ones((3, 2)), np.ones((1, 3))], activation="tanh", device="cpu")._trainable(device)
    found = network.derivatives(weights, device.upload(np.hstack([x, c])))
    assert_close(found, np.array([slope(weights + 1e-20j * step).imag * 1e20 for step in np.eye(13)]), 1e-12)


def checks(device):
    yield partial(check_weight_derivatives, device)
    """Few enough for the emulator."""
    for dtype, widths in ("float16", (7, 20, 5)), ("float32", (7, 20, 5)), ("float32", (37, 150, 5)):
        yield partial(check_mlp, device, dtype, widths)
    for dtype, activation in ("float16", "leaky_relu(0.2)"), ("float32", "softplus"):
        yield partial(check_mlp, device, dtype, (7, 20, 5), 9, activation, "log_softmax")
    yield partial(check_jacobian, device, "float32", (37, 150, 5))
    yield partial(check_centring, device, "float32")
    yield partial(check_residual_mlp, device, "float32", (7, 10, 5), 2, "tanh")
    yield partial(check_residual, device, "f4")
    for columns, transpose in (40, False), (40, True), (10_000, False):
        yield partial(check_softmax, device, "f4", columns, transpose)
    yield partial(check_layer_norm, device, "f4", 10_000)
    yield partial(check_attention, device, "f4", 3, 40)
    yield partial(check_rope, device, "f4", {"positions": 100_000})
    quantised = {"quantize": "int4", "dtype": "float16"}
    yield partial(check_generation, device, {"n_embd": 48, "n_layer": 1}, [1, 2], {}, quantised)
    yield partial(check_score, device, {"n_embd": 48, "n_layer": 1}, quantised)
    yield partial(check_llama, device, QWEN3 | {"num_hidden_layers": 1}, 3, "float16", 0.03)


def hopper_checks(device):
    """The kernels that other cards lack."""
    for tile in list(hopper_tiles.choices(device))[:1]:
        yield partial(check_hopper_tile, device, tile)
    yield partial(check_layer_norm, device, "f4", 16_387)
    yield partial(check_step, device, QWEN3, "bfloat16", "int4", [2])


def larger_checks(device):
    """The paths on which several warps, or several turns of a loop, use shared memory."""
    for dtype in "f2", "f4", "f8":
        for tile in tiles.choices(device, np.dtype(dtype), False):
            yield partial(check_tile, device, dtype, tile)
    for tile in hopper_tiles.choices(device):
        yield partial(check_hopper_tile, device, tile)
    yield partial(check_softmax, device, "f4", 200_001)
    yield partial(check_layer_norm, device, "f4", 16_387, 150)
    for dtype in "f2", "f4":
        yield partial(check_mlp, device, dtype, (100, 128, 70, 9), 150)
        yield partial(check_residual_mlp, device, dtype, (5, 150, 7), 70, "sin")
        yield partial(check_attention, device, dtype, 200, 64)
        for columns in 1999, 3001, 40_000:
            yield partial(check_layer_norm, device, dtype, columns)
            yield partial(check_softmax, device, dtype, columns)
            yield partial(check_softmax, device, dtype, columns, True)
    for dtype in bfloat16, "f4":
        yield partial(check_masked_attention, device, dtype, 150)
        yield partial(check_rope, device, dtype, {"positions": [5, 0, 9], "frequencies": [1, 0.1], "interleaved": True})
        for columns in 3001, 40_000:
            yield partial(check_rms_norm, device, dtype, columns)
    wide = {"n_embd": 64, "n_head": 1, "n_inner": 300, "n_layer": 1, "n_positions": 300}
    sampling = {"temperature": 3, "top_k": 40, "top_p": 0.9}
    yield partial(check_generation, device, wide, [[*range(250), *range(20)], [3]], sampling, {})
    nucleus = {"temperature": 3, "top_p": 0.5, "repetition_penalty": 1.5}
    yield partial(check_generation, device, {"n_layer": 1, "vocab_size": 5000}, [[1, 2], [3]], nucleus, {})
    outgrown = QWEN3 | {"num_hidden_layers": 1, "head_dim": 64, "max_position_embeddings": 300}
    yield partial(check_llama, device, outgrown, 257, "bfloat16", 0.25)
    two_turns = {"hidden_size": 300, "intermediate_size": 4000, "head_dim": 64, "max_position_embeddings": 1100}
    yield partial(check_step, device, QWEN3 | two_turns, "bfloat16", "int8", [1050, 0, 700, 130, 5])
    yield partial(check_step, device, ODD | {"vocab_size": 40_000}, "float16", None, [9])
    yield partial(check_step_in_launches, device, QWEN3 | two_turns, "bfloat16", "int4", [700, 0, 129])
    yield partial(check_step_on_two_blocks, device, QWEN3 | two_turns, "float16", None, [40])
