import errno
import os

import portalocker
import pytest

from numba_fem.runtime.files.locks import locked
from numba_fem.runtime.files.staging import staging_folder


def test_a_lock_has_one_holder_and_leaves_no_file(tmp_path):
    for _ in range(2):
        with locked(tmp_path / "lock"):
            with pytest.raises(BlockingIOError), locked(tmp_path / "lock"):
                pass
            assert os.listdir(tmp_path) == ["lock"]
        assert not os.listdir(tmp_path)


def test_saves_keep_apart_where_the_file_system_has_no_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise portalocker.LockException(OSError(errno.ENOLCK, "no locks"))

    monkeypatch.setattr(portalocker, "lock", refuse)
    with staging_folder(tmp_path) as first:
        (first / "part").touch()
        with staging_folder(tmp_path) as second:
            assert (os.listdir(first), os.listdir(second)) == (["part"], [])
    assert not os.listdir(tmp_path)
