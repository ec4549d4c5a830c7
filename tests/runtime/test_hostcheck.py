import itertools
import re

import pytest

from numba_fem.cli import hostcheck, main
from numba_fem.runtime import HostBuffer


def test_sixteen_threads(device, capsys):
    assert main(["hostcheck", "16", "100" if device == "cuda" else "5", "--device", device]) == 0
    out = capsys.readouterr().out
    assert ("on the CPU" in out) == (device == "cpu")
    assert out.count("GB/s") == 17 and "PASS" in out
    mappings = re.findall(r"(\w+) in /proc/self/maps: (\w+)-(\w+) rw", out)
    assert len(mappings) == 17
    assert all(int(low, 16) <= int(address, 16) < int(high, 16) for address, low, high in mappings)


@pytest.mark.parametrize("spoilt", [1, 2])
def test_a_mismatch_names_its_index_and_iteration(device, spoilt, capsys, monkeypatch):
    """The second launch of the main thread, or of the other, leaves its last item out."""
    runs = itertools.count(1)
    doubling = hostcheck.doubling

    class Faulty:
        def __init__(self, on, size, dtype):
            last = doubling(on, size - (next(runs) == spoilt), dtype)
            self.launches = iter([doubling(on, size, dtype), last])

        def __call__(self, late):
            next(self.launches)(late)

        def enqueue(self, late, stream):
            next(self.launches).enqueue(late, stream)

    monkeypatch.setattr(hostcheck, "doubling", Faulty)
    assert main(["hostcheck", "1", "2", "--device", device]) == 1
    out, err = capsys.readouterr()
    who = "main thread" if spoilt == 1 else "thread 1"
    count = int(re.search(r"doubles ([\d,]+) integers", out)[1].replace(",", ""))
    given = 2 * count - 1  # each iteration adds the count to the values
    assert f"{who}: index {count - 1} is wrong in iteration 1: expected {2 * given}, found {given}" in err
    assert "PASS" not in out


def test_memory_that_is_not_zeroed(capsys, monkeypatch):
    def dirty(*args, **options):
        buffer = HostBuffer(*args, **options)
        buffer.array[7] = 1
        return buffer

    monkeypatch.setattr(hostcheck, "HostBuffer", dirty)
    assert main(["hostcheck", "1", "1", "--device", "cpu"]) == 1
    assert "not zero at index 7" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["1"], ["0", "1"], ["1", "-1"], ["x", "1"], ["1.5", "1"], ["1", "1", "1"]])
def test_bad_arguments(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["hostcheck", *arguments])


def test_more_threads_than_memory(capsys):
    assert main(["hostcheck", str(10**9), "1"]) == 1
    assert "not enough memory" in capsys.readouterr().err
