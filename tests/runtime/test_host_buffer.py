import gc
import mmap
import os
import weakref
from pathlib import Path

import numpy as np
import pytest

from numba_fem.linalg.vectors import copying
from numba_fem.runtime import HostBuffer, InputError, get_device
from numba_fem.runtime.device.driver import api


def double(device, buffer):
    copying(get_device(device), buffer.device_array, buffer.device_array, 2)()


def test_new_memory_is_zeroed_page_aligned_and_shared_with_kernels(device):
    with HostBuffer(1000, np.float32, device=device) as buffer:
        view = buffer.array
        assert (view.dtype, view.any(), view.ctypes.data % mmap.PAGESIZE) == (np.float32, False, 0)
        view[:] = np.arange(1000)
        double(device, buffer)
    assert np.array_equal(view, 2 * np.arange(1000))  # closing waited for the kernel, and left the view usable


def test_an_array_is_registered_in_place_and_again_after_closing(device):
    values = np.arange(5000.0)
    for _ in range(2):
        with HostBuffer(values[1:], device=device) as buffer:
            double(device, buffer)
    assert np.array_equal(values, 4 * np.arange(5000))


def test_a_view_that_only_garbage_holds_does_not_keep_an_array_from_being_registered_again(device):
    values = np.arange(5000.0)
    for _ in range(2):
        with HostBuffer(values, device=device) as buffer:
            double(device, buffer)
            cycle = [buffer.device_array]
            cycle.append(cycle)
            del cycle
    assert np.array_equal(values, 4 * np.arange(5000))


def test_the_memory_goes_with_its_last_view(device):
    buffer = HostBuffer(8, device=device)
    kept = buffer.device_array
    memory = weakref.ref(buffer.array.base)
    buffer.array[:] = 3
    buffer.close()
    buffer.close()
    with pytest.raises(InputError, match="closed"):
        _ = buffer.array
    copy = get_device(device).empty(8, np.float64)
    copying(get_device(device), kept, copy)()
    assert get_device(device).download(copy).tolist() == [3] * 8
    del kept
    gc.collect()
    assert memory() is None


def test_no_bytes(device):
    with HostBuffer((0, 3), device=device) as buffer:
        assert buffer.device_array.shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.frombuffer(bytes(8)),), "read-only"),
        ((np.zeros(8)[::2],), "contiguous"),
        ((np.zeros(8), np.int32), "shares its bytes"),
        ((np.zeros(8, object),), "holds numbers"),
        ((8, "nonsense"), "not a dtype"),
        ((8, "f8,,("), "not a dtype"),
        (((0, 2**70),), "a shape or a NumPy array"),
        ((-1,), "a shape or a NumPy array"),
        ((b"ab",), "a shape or a NumPy array"),
        ((2.5,), "a shape or a NumPy array"),
        ((10**16,), "not enough memory"),
    ],
)
def test_bad_sources(device, arguments, message):
    with pytest.raises(InputError, match=message):
        HostBuffer(*arguments, device=device)


def test_an_overlap_is_refused_and_a_neighbour_is_not(gpu):
    values = np.ones(4000)
    with HostBuffer(values[:1001], device=gpu) as first:
        with pytest.raises(InputError, match="overlaps"):
            HostBuffer(values[1000:], device=gpu)
        with HostBuffer(values[1001:], device=gpu) as second:
            double(gpu, second)
        double(gpu, first)
    assert (values == 2).all()


def driver_registers(device, array):
    """Whether it takes a mapping of a file depends on the file system and the kernel."""
    flags = api.CU_MEMHOSTREGISTER_PORTABLE | api.CU_MEMHOSTREGISTER_DEVICEMAP
    with get_device(device).context:
        (status,) = api.cuMemHostRegister(array.ctypes.data, array.nbytes, flags)
        if not status:
            api.cuMemHostUnregister(array.ctypes.data)
    return not status


def test_kernels_write_to_a_mapped_file(device, tmp_path):
    values = np.memmap(tmp_path / "values", np.float64, "w+", shape=4096)
    values[:] = 1
    if device != "cpu" and not driver_registers(device, values):
        pytest.skip("this driver cannot register a mapping of this file")
    with HostBuffer(values, device=device) as buffer:
        double(device, buffer)
    values.flush()
    assert np.fromfile(tmp_path / "values").tolist() == [2] * 4096


def test_a_mapped_file_that_the_driver_refuses_is_named(gpu, tmp_path, monkeypatch):
    values = np.memmap(tmp_path / "values", np.float64, "w+", shape=4096)
    if driver_registers(gpu, values):
        monkeypatch.setattr(api, "cuMemHostRegister", lambda *_: (api.CUresult.CUDA_ERROR_INVALID_VALUE,))
    with pytest.raises(InputError, match=r"cannot register 32,768 bytes.*mappings of files"):
        HostBuffer(values, device=gpu)


def test_a_captured_step_on_the_host_runs_between_its_launches(device):
    on = get_device(device)
    buffer = HostBuffer(1, device=device)
    seen = []
    marker = on.marker()
    launch = copying(on, buffer.device_array, buffer.device_array, 2)

    def look():
        marker.set()
        marker.wait()
        seen.append(buffer.array[0])

    def work():
        launch()
        on.on_host(look)
        launch()

    buffer.array[0] = 1
    captured = on.capture(work)
    captured()
    captured()
    assert seen == [2, 8]


def test_a_thousand_buffers_leave_nothing_behind(device):
    def cycle():
        with HostBuffer(1 << 18, np.uint64, device=device) as buffer:
            buffer.array[-1] = 1
            return weakref.ref(buffer.array.base), buffer.array.ctypes.data

    def mapped_bytes():
        return int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")

    cycle()
    before = mapped_bytes()
    cycles = [cycle() for _ in range(1000)]
    assert not any(memory() is not None for memory, _ in cycles)
    assert len({address for _, address in cycles}) < 100  # an address that is still registered would be refused
    assert mapped_bytes() - before < 1 << 28  # an eighth of what they took in all
