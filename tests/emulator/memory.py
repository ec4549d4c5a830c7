"""The emulator's memories. Each moves `size` bytes for each of `threads`, and checks every address."""

import numpy as np

_NOBODY = -1
_SEVERAL = -2
_A_COPY = -3


class Fault(AssertionError):
    pass


def _extent(offsets, size, limit, space):
    """The first byte, and the one after the last."""
    if np.bitwise_or.reduce(offsets) % size:
        raise Fault(f"a misaligned access of {size} bytes in {space} memory")
    low = offsets.min()
    high = offsets.max() + size
    if low < 0 or high > limit:
        raise Fault(f"an access outside {space} memory")
    return low, high


def _windows(content, size):
    """The `size` bytes from each byte on as one item, which moves faster than they do one by one."""
    return np.ndarray(content.size - size + 1, f"V{size}", content, strides=(1,))


def _loaded(content, offsets, size):
    return _windows(content, size)[offsets].view(np.uint8).reshape(-1, size)


def _store(content, offsets, data):
    _windows(content, data.shape[1])[offsets] = data.view(f"V{data.shape[1]}")[:, 0]


class Global:
    """The arrays that a kernel was given, at their addresses on the host.

    Until it has awaited the earlier kernel, a thread `is_early`. It may then not write, nor read the `unsettled`
    arrays, which earlier kernels of its graph have written.
    """

    def __init__(self, arrays, unsettled):
        self._arrays = [(array.ctypes.data, array.view(np.uint8)) for array in arrays]
        self._starts = np.sort([start for start, _ in self._arrays])
        self._unsettled = unsettled
        self.is_early = None
        self.written = {}

    def find(self, addresses, size):
        low, high = _extent(addresses, size, np.inf, "global")
        for start, content in self._arrays:
            if start <= low and high <= start + content.size:
                return content, addresses - start
        raise Fault("an access outside the kernel's arrays")

    def _owners(self, addresses):
        """Blocks that are at different stages of a table read different arrays in one instruction."""
        return np.searchsorted(self._starts, addresses, "right")

    def load(self, threads, addresses, size):
        owners = self._owners(addresses)
        if (is_first := owners == owners[0]).all():
            return self._load_from_one(threads, addresses, size)
        data = np.empty((threads.size, size), np.uint8)
        for some in is_first, ~is_first:
            data[some] = self.load(threads[some], addresses[some], size)
        return data

    def _load_from_one(self, threads, addresses, size):
        content, places = self.find(addresses, size)
        if self.is_early[threads].any() and any(np.may_share_memory(content, other) for other in self._unsettled):
            raise Fault("a read before the earlier kernel has ended")
        return _loaded(content, places, size)

    def store(self, threads, addresses, data):
        owners = self._owners(addresses)
        for owner in np.unique(owners):
            self._store_in_one(threads[owners == owner], addresses[owners == owner], data[owners == owner])

    def _store_in_one(self, threads, addresses, data):
        content, places = self.find(addresses, data.shape[1])
        if self.is_early[threads].any():
            raise Fault("a write before the earlier kernel has ended")
        _store(content, places, data)
        self.written[id(content)] = content


class Local:
    """Memory for each group of `sharing` threads. It starts as NaN."""

    space = "local"

    def __init__(self, threads, size, sharing=1):
        self._size = size
        self._sharing = sharing
        self._content = np.full(threads // sharing * size, 255, np.uint8)

    def _places(self, threads, addresses, size):
        _extent(addresses, size, self._size, self.space)
        return addresses + threads // self._sharing * self._size

    def load(self, threads, addresses, size):
        return _loaded(self._content, self._places(threads, addresses, size), size)

    def store(self, threads, addresses, data):
        _store(self._content, self._places(threads, addresses, data.shape[1]), data)


class Shared(Local):
    """Between two barriers, a word that one thread writes is that thread's alone."""

    space = "shared"

    def __init__(self, threads, size, sharing):
        super().__init__(threads, size, sharing)
        self._readers, self._writers = np.full((2, self._content.size // 4), _NOBODY)

    def _words(self, threads, addresses, size):
        """A column for each thread."""
        return self._places(threads, addresses, size) // 4 + np.arange((size + 3) // 4)[:, None]

    def _require_own(self, users, words, threads, what):
        found = users[words]
        if ((found != _NOBODY) & (found != threads)).any():
            raise Fault(f"a race in shared memory: {what}")

    def load(self, threads, addresses, size):
        words = self._words(threads, addresses, size)
        self._require_own(self._writers, words, threads, "a read of what another thread or a copy is writing")
        before = self._readers[words]
        self._readers[words] = threads
        is_shared = (self._readers[words] != threads) | ((before != _NOBODY) & (before != threads))
        self._readers[words[is_shared]] = _SEVERAL
        return super().load(threads, addresses, size)

    def store(self, threads, addresses, data):
        words = self._words(threads, addresses, data.shape[1])
        self._require_own(self._readers, words, threads, "a write of what another thread is reading")
        self._require_own(self._writers, words, threads, "two writes")
        self._writers[words] = threads
        self._require_own(self._writers, words, threads, "two writes")
        super().store(threads, addresses, data)

    def start_copy(self, threads, addresses, data):
        """Gives the function that ends it for some of the threads."""
        self.store(threads, addresses, data)
        words = self._words(threads, addresses, data.shape[1])
        self._writers[words] = _A_COPY

        def end(which):
            self._writers[words[:, which]] = threads[which]

        return end

    def start_bulk_copy(self, threads, addresses, data):
        """Gives the function that lands it. Until then, whoever still reads the old content has a race."""
        words = self._words(threads, addresses, data.shape[1])
        if (self._writers[words] == _A_COPY).any():
            raise Fault("a race in shared memory: two copies")
        self._writers[words] = _A_COPY
        super().store(threads, addresses, data)

        def land():
            self._writers[words] = self._readers[words] = _NOBODY

        return land

    def read_in_bulk(self, thread, addresses, size):
        """A read by the copy engine or the tensor cores, on behalf of a thread."""
        threads = np.full(addresses.size, thread)
        if (self._writers[self._words(threads, addresses, size)] == _A_COPY).any():
            raise Fault("a race in shared memory: a read of what a copy is writing")
        return super().load(threads, addresses, size)

    def barrier(self, blocks):
        readers, writers = (users.reshape(-1, self._size // 4) for users in (self._readers, self._writers))
        readers[blocks] = _NOBODY
        writers[blocks] = np.where(writers[blocks] == _A_COPY, _A_COPY, _NOBODY)
