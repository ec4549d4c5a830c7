"""A thousand calls leave nothing behind, on the GPU or in Python. The CPU makes fewer."""

import gc
import sys
from collections import Counter

import pytest

from numba_fem.runtime import get_device
from stress.holdings import HAS_THE_CARD_ALONE, counting
from stress.workloads import assert_same, workload

SOLVES = ["geometric", "algebraic", "fresh geometric", "fresh algebraic"]
LATE_GRAPHS = Counter(graphs=16)  # an operator makes one for each set of addresses that happens to recur
PAGE = 2 << 20  # of the driver's own memory


def python_blocks():
    """Without the names in the interpreter's cache of attributes, which fills slowly up to its 4,096 entries."""
    gc.collect()
    (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
    return sys.getallocatedblocks()


def assert_flat(device, checkpoint, names, variants, count_on_gpu):
    on = get_device(device)
    with counting(on) as held:
        calls = [workload(name, device, checkpoint) for name in names]
        cases = [(call, number) for number in range(variants) for call in calls]
        answers = [call(number) for call, number in cases]

        def repeat(rounds):
            for _ in range(rounds):
                for (call, number), answer in zip(cases, answers, strict=True):
                    assert_same(call(number), answer)

        repeat(on.pick(cpu=1, gpu=160 // len(cases)))
        before, free, blocks, count = held(), on.memory()[0], python_blocks(), on.pick(cpu=80, gpu=count_on_gpu)
        repeat(count // len(cases))
        assert not held() - before - LATE_GRAPHS
    assert python_blocks() - blocks < 200 + count // 2
    if device == "cuda" and HAS_THE_CARD_ALONE:
        assert on.memory()[0] >= free - 4 * PAGE


@pytest.mark.parametrize(("names", "variants"), [(SOLVES, 2), (["GPT-2"], 40)], ids=["solves", "generations"])
def test_memory_stays_flat(device, checkpoint, names, variants):
    assert_flat(device, checkpoint, names, variants, 1000)


@pytest.mark.alone
@pytest.mark.skipif(not HAS_THE_CARD_ALONE, reason="the other test processes change the free memory")
def test_the_cards_free_memory_stays_flat(gpu, checkpoint):
    """A shorter run, for when the long ones had to share the card."""
    assert_flat(gpu, checkpoint, [*SOLVES, "GPT-2"], 2, 300)
