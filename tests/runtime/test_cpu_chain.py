from functools import partial

import numba
import numpy as np
import pytest

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.lang.kernel import ForEach


def _mirror(item, source, target):
    """It reads what another thread wrote in the step before, and counts twice if it runs twice."""
    target[item] += source[source.size - 1 - item] * 3 % 1009


@pytest.mark.parametrize("threads", sorted({1, numba.config.NUMBA_NUM_THREADS}))
def test_a_chain_runs_each_item_once_and_its_steps_in_order(threads, request):
    request.addfinalizer(partial(numba.set_num_threads, numba.get_num_threads()))
    kernels = ForEach(_mirror), ForEach(_mirror, threaded=False)
    arrays = np.arange(2 * 3001).reshape(2, -1)
    counts = np.random.default_rng(0).choice([0, 1, 2, 7, 3001], 250).tolist()
    launches = [
        CPU.bind(kernels[n % 7 == 0], count, arrays[n % 2], arrays[1 - n % 2]) for n, count in enumerate(counts)
    ]
    launches.insert(30, lambda: np.add(arrays, 1, out=arrays))
    chain = CPU.chained(launches)

    start = arrays.copy()
    for launch in 3 * launches:
        launch()
    want = arrays.copy()
    arrays[:] = start
    numba.set_num_threads(threads)
    for _ in range(3):
        chain()
    assert np.array_equal(arrays, want)
