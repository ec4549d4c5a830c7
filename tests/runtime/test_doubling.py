import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from numba_fem.runtime import HostBuffer, InputError, double

DTYPES = ["u8", "i8", "u4", "i4", "u2", "i2", "u1", "i1", "f2", "f4", "f8", "c8", "c16"]


def twice(values):
    if values.dtype.kind in "iu":
        bits = 8 * values.itemsize
        wrapped = [2 * int(value) % 2**bits for value in values.flat]
        return np.array(wrapped, f"u{values.itemsize}").view(values.dtype).reshape(values.shape)
    with np.errstate(all="ignore"):
        return values + values


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_numbers(machine, dtype):
    @given(arrays(dtype, st.tuples(st.integers(0, 3), st.integers(1, 200))))
    @example(np.frombuffer(np.random.default_rng(0).bytes(16 * 601), dtype))
    def check(values):
        with HostBuffer(values.shape, dtype, device=machine) as buffer:
            buffer.array[:] = values
            assert double(buffer) is buffer
            np.testing.assert_array_equal(buffer.array, twice(values))

    check()


def test_every_float16(machine):
    values = np.arange(2**16, dtype="u2").view("f2")
    got = double(values.copy(), device=machine)
    is_number = ~np.isnan(values)
    assert np.array_equal(np.isnan(got), ~is_number)
    assert got[is_number].tobytes() == twice(values)[is_number].tobytes()


def test_more_items_than_threads(device):
    with HostBuffer(1_000_003, np.uint64, device=device) as buffer:
        buffer.array[:] = np.arange(1_000_003, dtype="u8") + 2**63
        assert np.array_equal(double(buffer).array, np.arange(0, 2_000_006, 2))


@pytest.mark.parametrize("view", [np.s_[:, ::2], np.s_[::-1, 1], np.s_[2, 3, ...]])
@pytest.mark.parametrize("order", "CF")
def test_a_view_changes_only_its_own_entries(device, view, order):
    values = np.arange(24.0).reshape((4, 6), order=order)
    want = values.copy()
    want[view] *= 2
    double(values[view], device=device)
    assert np.array_equal(double(values, device=device), 2 * want)


@pytest.mark.parametrize("dtype", ["i8", "f2", "c8"])
def test_device_arrays_on_their_streams(library, dtype):
    values = np.arange(600).astype(dtype)
    with library.side_stream():
        sent = library.send(values)
        double(sent[::2])
        values[::2] *= 2
        assert np.array_equal(library.fetch(double(sent)), 2 * values)
        with pytest.raises(InputError, match="is on cuda:0, but the work is on cpu"):
            double(sent, device="cpu")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 2], "writeable array"),
        (np.frombuffer(bytes(8)), "writeable array"),
        (np.lib.stride_tricks.as_strided(np.ones(1), (3,), (0,)), "broadcast"),
        (np.ones(2, bool), "not bool"),
        (np.ones(2, ">u8"), "not >u8"),
        (np.ones(2, object), "not object"),
    ],
)
def test_what_cannot_be_doubled(given, message):
    with pytest.raises(InputError, match=message):
        double(given, device="cpu")
