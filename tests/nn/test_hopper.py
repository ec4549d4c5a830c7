"""The kernels that need Hopper's instructions: on such a card, and in the emulator."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import numba_nn as nn
from every_network_kernel import only_hopper_tile
from networks import assert_near, expected, inputs, random_mlp
from numba_fem.runtime import capture, get_device, replay
from numba_fem.runtime.dtypes import bfloat16
from numba_fem.runtime.replay.manifest import read_manifest
from numba_nn.ops import hopper_tiles
from numba_nn.ops.linear import linear_launch
from numba_nn.ops.matrix import Matrix, padded, uploaded
from operations import assert_within, random, result_of
from reference import transformer as reference
from stand_ins import Emulator, emulated_hopper, name_of

TILES = list(hopper_tiles.choices(emulated_hopper()))


@pytest.fixture
def real_card(gpu):
    if get_device(gpu).capability != (9, 0):
        pytest.skip("needs a Hopper card")
    return get_device(gpu)


@pytest.fixture(params=["emulator", "cuda"])
def card(request):
    return emulated_hopper(2) if request.param == "emulator" else request.getfixturevalue("real_card")


def operands(dtype, rows, columns, depth):
    weight = random(1, dtype, columns, depth, spread=depth**-0.5)
    return random(0, dtype, rows, depth), weight, random(2, dtype, columns)


def check_linear(card, tile, dtype, rows, columns, depth, has_bias=True):
    x, weight, bias = operands(dtype, rows, columns, depth)
    with only_hopper_tile(tile):
        got = result_of(nn.linear, (rows, columns), dtype, x, weight, bias if has_bias else None, "relu", device=card)
    want = x.astype(float) @ weight.astype(float).T + bias.astype(float) * has_bias
    assert_within(got, np.maximum(want, 0), 1, 0.1)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), bfloat16()], ids=str)
def test_sizes_around_every_edge_of_every_tile(real_card, dtype):
    rows = st.sampled_from([edge + step for edge in (2, 16, 64, 128, 256, 2048, 2304) for step in (-1, 0, 1)])
    aligned = st.sampled_from([edge + step for edge in (16, 64, 128, 192, 256, 576) for step in (-8, 0, 8)])

    @settings(max_examples=60)
    @given(st.sampled_from(TILES), rows, aligned, aligned | st.integers(1, 70), st.booleans())
    @example(TILES[1], 40_000, 200, 8, True)
    def check(tile, rows, columns, depth, has_bias):
        check_linear(real_card, tile, dtype, rows, columns, depth, has_bias)

    check()


def test_a_cluster_takes_several_tiles_and_sweeps(card):
    check_linear(card, TILES[0], "f2", 2 * 128 * 9 - 130, 264, 8)


def test_bfloat16_to_padded_float32_and_a_nan_in_its_own_row_alone(card):
    x, weight, bias = operands(bfloat16(), 70, 131, 77)
    x[65, 76] = np.nan
    out = padded(card, card.upload(np.full(70 * 132, 77, "f4")), 70, 131)
    with only_hopper_tile(TILES[-1]):
        linear_launch(card, *(uploaded(card, array) for array in (x, weight, bias[None])), out, "exp", False)()
    want = np.exp(x.astype(float) @ weight.astype(float).T + bias.astype(float))
    assert_within(card.download(out.values).reshape(70, 132), np.pad(want, [(0, 0), (0, 1)]), 100, 0)


def test_arrays_at_new_addresses_and_in_graphs(real_card, torch):
    x, weight, bias = (torch.tensor(array, device="cuda") for array in operands("f2", 4 * 1024, 512, 64))
    want = x.float() @ weight.float().T + bias
    for start in [0] * 12 + [1, 2, 3000]:
        got = nn.linear(x[start:][:1024], weight, bias)
        torch.testing.assert_close(got.float(), want[start:][:1024], rtol=1e-3, atol=1e-4)


def test_a_replay_moves_the_addresses_in_the_tensor_maps(real_card, tmp_path):
    with capture(tmp_path / "gemm", "hopper_gemm"):
        check_linear(real_card, TILES[0], "f2", 20, 16, 8)
    manifest = tmp_path / "gemm/manifest.txt"
    assert list(manifest.parent.glob("output-*"))
    assert not replay(manifest.with_name("module.ptx"), read_manifest(manifest).kernel, manifest).differences


def test_a_network_whose_graph_moves_to_new_addresses(real_card, torch):
    mlp = random_mlp((200, 512, 512, 256), dtype="float16", device=real_card)
    x = inputs(mlp, 2048 + 40).astype("f2")
    sent, want = torch.tensor(x, device="cuda"), expected(mlp, x)
    for start, result in enumerate([mlp(sent[start:][:2048]) for start in range(40)]):
        assert_near(result.cpu().numpy(), want[start:][:2048])


@pytest.mark.parametrize(
    ("card", "dtype", "rows", "columns", "shape"),
    [
        (emulated_hopper(132), "f2", 2**16, 512, (128, 256)),
        (emulated_hopper(132), "f2", 1024, 2304, (128, 192)),
        (emulated_hopper(132), "f2", 1024, 768, (64, 128)),
        (emulated_hopper(132), "f2", 256, 512, None),
        (emulated_hopper(132), "f2", 2**16, 64, None),
        (emulated_hopper(132), "f2", 2**16, 513, None),
        (emulated_hopper(132), "f4", 2**16, 512, None),
        (Emulator((12, 0)), "f2", 2**16, 512, None),
    ],
)
def test_tiles_are_the_largest_that_fill_the_card(card, dtype, rows, columns, shape):
    out = Matrix(np.empty(0, dtype), rows, columns, columns, columns % 8 == 0)
    tile = hopper_tiles.best(card, out._replace(columns=512, aligned=1), out, rows)
    assert (tile and (tile.rows, tile.columns)) == shape


def test_a_cluster_shares_a_row_of_softmax(card):
    """Each row starts at another place in its chunk, and has its largest entries in another block."""
    x = random(0, "f4", 4, 70_001, spread=4)
    x[0], x[1, :-9], x[2, 50_000], x[3, 1:] = np.sort(x[0]), -np.inf, np.nan, -np.inf
    want = reference.softmax(x)
    assert_within(nn.softmax(x, out=x, device=card), want, 50, 1e-4)
    assert not isinstance(card, Emulator) or ".reqnctapercluster 2" in card.launched[-1][1]


@pytest.mark.parametrize("shift", [0, 1])
def test_a_cluster_normalises_several_rows(card, shift):
    """The squares of one overflow, one has a large mean, and one a NaN. With a shift, x is not aligned as out is."""
    x = random(0, "f4", 9 * 16_387 + shift)[shift:].reshape(9, -1)
    weight, bias = random(1, "f4", 2, x.shape[1])
    x[0] *= 1e36
    x[4] += 1000
    x[1, -1] = np.nan
    if isinstance(card, Emulator):
        card.upload = np.ravel  # where they lie
    wide = x.astype(np.longdouble)
    got = result_of(nn.layer_norm, x.shape, "f4", x, weight, bias, device=card)
    assert_within(got, reference.layer_norm(wide, weight, bias), 16, 2)
    assert not isinstance(card, Emulator) or name_of(card.launched[-1][0]) == "layer_norm_clusters.normalise_rows"
    if not shift:
        assert_within(nn.rms_norm(x, out=x, device=card), reference.rms_norm(wide), 16, 2)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), bfloat16(), np.dtype("f8")], ids=str)
@pytest.mark.parametrize(("rows", "width"), [(1, 16_385), (300, 20_001), (9, 262_143), (2, 1_000_003)])
def test_clusters_of_every_size(real_card, dtype, rows, width):
    x, (weight, bias) = random(0, dtype, rows, width), random(1, dtype, 2, width)
    wide = [array.astype(float) for array in (x, weight, bias)]
    assert_within(nn.layer_norm(x, weight, bias, device=real_card), reference.layer_norm(*wide), 16, 2)
    assert_within(nn.softmax(x, device=real_card), reference.softmax(wide[0]), 50, 1e-4)
