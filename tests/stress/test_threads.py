"""Eight threads at once give the answers that one gives."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.runtime import get_device
from numba_fem.runtime.lang.jit import jitable
from numba_fem.runtime.lang.kernel import ForEach
from stress.workloads import assert_same, block, kept_solver, products, workload

THREADS = 8


def at_once(work):
    """work(0) to work(7), on new threads, which have no CUDA context and change turns as often as they can."""
    start, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def run(number):
        start.wait()
        return work(number)

    try:
        sys.setswitchinterval(1e-4)
        with ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def assert_as_in_turn(work):
    for number, answer in enumerate(at_once(work)):
        assert_same(answer, work(number))


@pytest.mark.parametrize("name", ["geometric", "algebraic", "assemble", "matrix_free", "MLP", "GPT-2"])
def test_threads_share_an_object_from_its_first_call(device, checkpoint, name):
    assert_as_in_turn(workload(name, device, checkpoint))


def test_threads_do_different_things(device, checkpoint):
    """Each compiles, sets up, records graphs and frees its arrays while the others compute."""
    names = "fresh geometric", "fresh algebraic", "assemble", "matrix_free", "modes", "optimize", "MLP", "GPT-2"
    assert_as_in_turn(lambda number: workload(names[number], device, checkpoint)(number))


def test_threads_set_up_on_one_new_mesh(device):
    mesh = block().mapped(lambda points: points + 0.1 * points[:, ::-1] ** 2)

    def work(number):
        make = [None, fem.assemble, fem.matrix_free][number % 3]
        return (products(device, make, mesh) if make else kept_solver(device, "algebraic", mesh))(number)

    assert_as_in_turn(work)


def test_threads_compile_the_same_new_kernels(device):
    """They are outside the package, so the disk cache never has them."""

    @cache
    def scaling(factor):
        @jitable
        def scaled(value):
            return factor * value

        def scale(index, values):
            values[index] = scaled(values[index])

        return ForEach(scale)

    def work(number):
        on = get_device(device)
        values = on.upload(np.arange(100.0) + number)
        on.run(scaling(2 + number % 2), 100, values)
        return on.download(values).tolist()

    assert at_once(work) == [[(2 + n % 2) * (i + n) for i in range(100)] for n in range(THREADS)]
