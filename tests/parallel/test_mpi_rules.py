"""What the MPI standard asks of a caller, checked on a stand-in that can play any library."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from numba_fem import InputError
from numba_fem.parallel import agreement, halo, mpi
from numba_fem.parallel import communicator as ranks
from numba_fem.runtime import get_device
from numba_fem.runtime.device.driver import api, check


@pytest.fixture(autouse=True)
def library(monkeypatch):
    library = Mock(THREAD_SERIALIZED=2, Intracomm=Mock)
    monkeypatch.setattr(mpi, "library", lambda: library)
    monkeypatch.setattr(mpi, "is_running", lambda: True)
    monkeypatch.setattr(mpi, "abort", library.abort)
    for name, value in ("_leave_at_the_end", Mock()), ("_open", []), ("_leaving", []):
        monkeypatch.setattr(agreement, name, value)
    return library


def test_no_count_needs_more_than_31_bits(library):
    library.buffer.fromaddress = lambda *span: span
    assert [span for span, _ in mpi.messages(8, 2**31 + 5)] == [(8, 2**30), (8 + 2**30, 2**30), (8 + 2**31, 5)]
    assert mpi.messages(8, 0) == []


def test_a_cuda_aware_library_gets_memory_that_another_process_can_map(library, gpu, monkeypatch):
    monkeypatch.setattr(mpi, "is_cuda_aware", lambda: True)
    device = get_device(gpu)
    sent = [np.array([0, 1]), np.array([], int), np.array([2, 4])]
    middle = halo.MpiHalo(
        Mock(rank=1), Mock(), offsets=np.array([0, 5, 10, 15]), ghosts=np.array([3, 4, 10]), sent=sent
    )
    window = middle.window(device, np.arange(middle.size), 3, np.dtype("f8"))
    window.collecting(device.empty(3 * middle.size, "f8"))
    addresses = [call.args[0] for call in library.buffer.fromaddress.call_args_list]
    assert len(addresses) == 4
    with device.context:
        for address in addresses:
            start, _ = check(api.cuMemGetAddressRange(address))
            check(api.cuIpcGetMemHandle(start))


def test_a_funnelled_library_gets_no_call_from_another_thread(library):
    library.Query_thread.return_value, library.Is_thread_main.return_value, comm = 1, False, Mock()
    with pytest.raises(InputError, match="only from the thread that started it"):
        ranks.communicator_of(comm)
    assert not comm.mock_calls


def test_threads_on_a_single_rank_start_no_collective():
    def call(_):
        with alone.together("solve"), alone.in_step():
            pass

    comm = Mock(size=1)
    alone = agreement.Agreement(comm)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(call, range(8)))
    assert not comm.mock_calls


def test_an_interrupt_ends_the_job_only_if_messages_are_under_way(library, capsys):
    with pytest.raises(KeyboardInterrupt), agreement.Agreement(Mock(size=1)).in_step():
        raise KeyboardInterrupt
    pair = agreement.Agreement(Mock(size=2))
    with pytest.raises(KeyboardInterrupt), pair.together("solve"):
        raise KeyboardInterrupt
    assert not library.abort.called
    with pair.in_step():
        raise SystemExit
    library.Request.Testall.side_effect = KeyboardInterrupt
    with pair.together("solve"):
        pass
    assert library.abort.call_count == 2
    assert "KeyboardInterrupt" in capsys.readouterr().err


def test_nothing_is_asked_of_a_finalised_library(library, monkeypatch):
    error, library.COMM_WORLD.size, library.COMM_WORLD.rank = InputError(), 2, 1
    setattr(error, mpi.SHARED, (0, 2))
    assert mpi.is_anothers_to_report(error)
    monkeypatch.setattr(mpi, "is_running", lambda: False)
    assert not mpi.is_anothers_to_report(error)
