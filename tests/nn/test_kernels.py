"""The compiled kernels, and the emulator that the other tests trust to run them."""

import re

import numpy as np
import pytest

from emulator.memory import Fault
from every_kernel import gpu_kernel_names
from every_network_kernel import checks, hopper_checks
from networks import assert_right, inputs, random_mlp
from numba_fem.runtime import cuda
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import load_chunks, store_chunks
from numba_fem.runtime.lang.fetching import await_copies, close_copies, copy_chunk
from numba_fem.runtime.lang.kernel import Blocks
from stand_ins import Emulator, emulated_hopper, name_of


def test_every_kernel_runs_and_stays_in_registers_and_in_its_precision():
    card, hopper = Emulator(), emulated_hopper()
    for check in *checks(card), *hopper_checks(hopper):
        check()
    card.launched += hopper.launched
    assert {name_of(kernel) for kernel, _ in card.launched} == gpu_kernel_names("numba_nn")
    for kernel, ptx in set(card.launched):
        assert not re.search(r"\.local|\bcall\b", ptx), name_of(kernel)
    in_float64 = {name_of(kernel) for kernel, ptx in card.launched if ".f64" in ptx}
    for_solves = {name for name in gpu_kernel_names("numba_nn") if name.startswith("trainable.")}
    assert in_float64 == {"rope_kernels.rotate_pair", *for_solves}  # the former's are angles


def test_a_new_card_whose_compiler_orders_branches_differently():
    if (12, 0) not in toolchain.capabilities():
        pytest.skip("the compiler is older than this card")
    mlp = random_mlp((64, 64, 3), device=Emulator((12, 0)))
    assert_right(mlp, inputs(mlp, 3))


@cuda.jit
def _reverse(mistake, x, out):
    """Reverses 64 chunks through shared memory, unless `mistake` is from 1 to 6."""
    shared, thread = cuda.shared.array(0, np.uint32), cuda.threadIdx.x
    copy_chunk(shared, thread, tail(x, int(mistake == 1)), thread + (mistake == 2), True)
    close_copies()
    if mistake != 3:
        await_copies(0)
    if mistake == 5 and thread >= 40:
        return
    if mistake != 4:
        cuda.syncthreads()
    words = load_chunks(shared, 63 - thread, 1, 1)
    if mistake == 6:
        store_chunks(shared, thread, words)
    store_chunks(out, thread, words)


REVERSE = Blocks(_reverse, (64,))
MISTAKES = ["misaligned", "outside", "a copy is writing", "another thread", "only some threads", "is reading"]


@pytest.mark.parametrize(("mistake", "message"), list(enumerate(MISTAKES, 1)))
def test_the_emulator_stops_at_a_mistake(mistake, message):
    x, out = np.arange(256, dtype="f4"), np.zeros(256, "f4")
    Emulator().run(REVERSE, 1, 0, x, out, shared_bytes=1024)
    assert np.array_equal(out.reshape(64, 4), x.reshape(64, 4)[::-1])
    with pytest.raises(Fault, match=message):
        Emulator().run(REVERSE, 1, mistake, x, out, shared_bytes=1024)
