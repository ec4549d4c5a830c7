"""Solutions stay on the device until they are asked for."""

import pickle

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.dofs.nodal_values import NodalValues, make_room
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.runtime import get_device
from numba_fem.runtime.device.cpu import Cpu
from samples import CLAMP, STEEL, TIP, assert_close


class Remote(Cpu):
    """Runs the CPU's kernels, but is another device, so that a download is a copy, as on a GPU."""

    def memory(self):
        return 1 << 29, 1 << 29

    def download(self, array):
        return np.array(array)


@pytest.fixture
def remote(device):
    return Remote() if device == "cpu" else get_device(device)


def notched():
    image = np.ones((8, 4, 4))
    image[3:5, :, 2:] = 0
    return fem.voxels(image)


@pytest.mark.parametrize("mesh", [fem.box((8, 4, 4)), notched()], ids=["box", "image"])
def test_only_the_solution_itself_is_downloaded_and_only_once(remote, mesh):
    solver = fem.Solver(mesh, STEEL, CLAMP, preconditioner="geometric", device=remote)
    on_cpu = fem.Solver(mesh, STEEL, CLAMP, device="cpu")
    result, wanted = solver.solve(TIP, 1e-10), on_cpu.solve(TIP)

    assert_close(result.stress, wanted.stress, 1e-7)
    assert_close(result.reaction, wanted.reaction, 1e-7)
    assert_close(solver.gradient(result), on_cpu.gradient(wanted), 1e-7)
    assert result.compliance == pytest.approx(wanted.compliance, rel=1e-8)
    assert "copy 0 s" in repr(result)
    assert result.copy_seconds == 0

    assert_close(result.displacement, wanted.displacement, 1e-7)
    assert result.copy_seconds > 0
    assert np.shares_memory(result.displacement, result.solution)


def test_a_pickle_has_the_solution_and_needs_no_gpu(remote):
    result = fem.solve(notched(), STEEL, [CLAMP, TIP], preconditioner="geometric", device=remote)
    copy = pickle.loads(pickle.dumps(result))
    assert np.array_equal(copy.displacement, result.displacement)
    assert_close(copy.stress, result.stress, 1e-10)


def test_the_oldest_solutions_make_room():
    device, size = Remote(), 12 << 17  # 12 MiB each, where a sixteenth of the memory is 32 MiB
    kept = [NodalValues.from_device(device, TEMPERATURE, np.full(size, float(number))) for number in range(4)]
    make_room(device)
    assert [values.device_bytes > 0 for values in kept] == [False, False, True, True]
    assert [values.on_device()[0] for values in kept] == [0, 1, 2, 3]
