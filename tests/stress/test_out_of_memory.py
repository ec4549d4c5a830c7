"""Running out of memory is a clear error, which leaks nothing and leaves every object usable.

Other processes may be using the card, so most of these tests make the driver refuse, and do not fill it.
"""

import gc
import pickle
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.runtime import get_device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.driver import api, check
from samples import CLAMP, TIP
from stress.holdings import HAS_THE_CARD_ALONE, counting
from stress.workloads import STEEL, assert_same, workload

NAMES = ["geometric", "algebraic", "assemble", "modes", "optimize", "MLP", "GPT-2"]
ARRAYS = "cuMemAllocFromPoolAsync", "cuMemAlloc", "cuMemHostRegister"
GRAPHS = "cuGraphCreate", "cuGraphAddKernelNode", "cuGraphInstantiate"
NO_MEMORY = api.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None


def not_enough():
    return pytest.raises((fem.InputError, MemoryError), match="not enough memory")


@contextmanager
def running_out(on, calls, allowed):
    """All but the first `allowed` of these calls to the driver fail, or of the CPU's allocations. Counts them."""
    made = count()

    def rationed(call):
        def wrapper(*args):
            if next(made) < allowed:
                return call(*args)
            if on is CPU:
                raise MemoryError("not enough memory")
            return NO_MEMORY

        return wrapper

    with ExitStack() as patches:
        for owner, name in [(CPU, "empty"), (CPU, "upload")] if on is CPU else [(api, name) for name in calls]:
            patches.enter_context(patch.object(owner, name, rationed(getattr(owner, name))))
        yield made


@pytest.fixture
def quick_collections():
    """The collector then skips all that the tests before have left, which takes it half a second."""
    gc.freeze()
    yield
    gc.unfreeze()


def survive(name, device, checkpoint, calls):
    on = get_device(device)

    def fail_and_go_on(allowed):
        call = None
        with running_out(on, calls, allowed), not_enough():
            call = workload(name, device, checkpoint)
            call(1)
        assert_same((call or workload(name, device, checkpoint))(1), answer)

    with counting(on) as held:
        answer = workload(name, device, checkpoint)(1)
        with running_out(on, calls, np.inf) as made:
            workload(name, device, checkpoint)(1)
        before, total = held(), next(made)
        # From the start of the set-up to the end of the first call. An iteration more or less changes the total.
        for allowed in {int(share * total) for share in np.linspace(0.9, 0, on.pick(cpu=3, gpu=12))}:
            fail_and_go_on(allowed)
            assert not held() - before, f"after {allowed} of {total} calls"


@pytest.mark.parametrize("name", NAMES)
def test_at_any_array(device, checkpoint, name, quick_collections):
    survive(name, device, checkpoint, ARRAYS)


@pytest.mark.parametrize("name", NAMES)
def test_while_a_graph_is_recorded(gpu, checkpoint, name, quick_collections):
    survive(name, gpu, checkpoint, GRAPHS)


def test_work_that_cannot_fit_is_refused_before_it_starts(device, checkpoint, quick_collections):
    on, huge = get_device(device), fem.box((1280, 1280, 1280))
    with counting(on) as held:
        before = held()
        for call in (
            lambda: fem.solve(fem.box((10_000,) * 3), STEEL, [CLAMP, TIP], device=device),
            lambda: fem.assemble(huge, STEEL, device=device),
            lambda: fem.optimize(huge, STEEL, [CLAMP, TIP], 0.5, device=device),
        ):
            with not_enough():
                call()
        assert not held() - before


def test_the_driver_itself_refuses_an_array(gpu, checkpoint):
    on, solve = get_device(gpu), workload("algebraic", gpu, checkpoint)
    answer, nbytes = solve(1), 2 * on.memory()[1]
    with pytest.raises(fem.InputError, match=f"not enough memory on cuda:0: an array needs {nbytes:,} bytes"):
        on.empty(nbytes, np.uint8)
    assert_same(solve(1), answer)


def test_the_drivers_refusal_can_come_from_a_worker_process(gpu):
    with not_enough() as refusal:
        check(NO_MEMORY)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


@pytest.mark.alone
@pytest.mark.skipif(not HAS_THE_CARD_ALONE, reason="it would starve the other test processes")
def test_a_full_card(gpu):
    def solve():
        return fem.solve(fem.box((96, 96, 96)), STEEL, [CLAMP, TIP], device=gpu).displacement

    on, answer = get_device(gpu), solve()
    hoard = [on.empty(on.memory()[0] - (2 << 30), np.uint8)]
    with not_enough():
        while True:
            hoard.append(on.empty(32 << 20, np.uint8))
    with not_enough():
        solve()
    hoard.append(hoard)  # only the garbage collector can free it
    del hoard
    assert_same(solve(), answer)
