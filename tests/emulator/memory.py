"""The emulator's memories. Each moves `size` bytes for each of `threads`, and checks every address."""

import numpy as np

_NOBODY, _SEVERAL, _A_COPY = -1, -2, -3


class Fault(AssertionError):
    pass


def _bytes_at(offsets, size, limit, space):
    if (offsets % size).any():
        raise Fault(f"a misaligned access of {size} bytes in {space} memory")
    if offsets.min() < 0 or offsets.max() + size > limit:
        raise Fault(f"an access outside {space} memory")
    return offsets[:, None] + np.arange(size)


class Global:
    """The arrays that a kernel was given, at their addresses on the host.

    Until it has awaited the earlier kernel, a thread `is_early`. It may then not write, nor read the `unsettled`
    arrays, which earlier kernels of its graph have written.
    """

    def __init__(self, arrays, unsettled):
        self._arrays = [(array.ctypes.data, array.view(np.uint8)) for array in arrays]
        self._unsettled = unsettled
        self.is_early, self.written = None, {}

    def find(self, addresses, size):
        _bytes_at(addresses, size, np.inf, "global")
        for start, content in self._arrays:
            if start <= addresses.min() and addresses.max() + size <= start + content.size:
                return content, (addresses - start)[:, None] + np.arange(size)
        raise Fault("an access outside the kernel's arrays")

    def load(self, threads, addresses, size):
        content, places = self.find(addresses, size)
        if self.is_early[threads].any() and any(np.may_share_memory(content, other) for other in self._unsettled):
            raise Fault("a read before the earlier kernel has ended")
        return content[places]

    def store(self, threads, addresses, data):
        content, places = self.find(addresses, data.shape[1])
        if self.is_early[threads].any():
            raise Fault("a write before the earlier kernel has ended")
        content[places] = data
        self.written[id(content)] = content


class Local:
    """Memory for each group of `sharing` threads. It starts as NaN."""

    space = "local"

    def __init__(self, threads, size, sharing=1):
        self._size, self._sharing = size, sharing
        self._content = np.full(threads // sharing * size, 255, np.uint8)

    def _places(self, threads, addresses, size):
        return _bytes_at(addresses, size, self._size, self.space) + (threads // self._sharing * self._size)[:, None]

    def load(self, threads, addresses, size):
        return self._content[self._places(threads, addresses, size)]

    def store(self, threads, addresses, data):
        self._content[self._places(threads, addresses, data.shape[1])] = data


class Shared(Local):
    """Between two barriers, a word that one thread writes is that thread's alone."""

    space = "shared"

    def __init__(self, threads, size, sharing):
        super().__init__(threads, size, sharing)
        self._readers, self._writers = np.full((2, self._content.size // 4), _NOBODY)

    def _words(self, threads, addresses, size):
        return self._places(threads, addresses, size)[:, ::4] // 4

    def _require_own(self, users, words, threads, what):
        if ((users[words] != _NOBODY) & (users[words] != threads[:, None])).any():
            raise Fault(f"a race in shared memory: {what}")

    def load(self, threads, addresses, size):
        words = self._words(threads, addresses, size)
        self._require_own(self._writers, words, threads, "a read of what another thread or a copy is writing")
        before = self._readers[words]
        self._readers[words] = threads[:, None]
        is_shared = (self._readers[words] != threads[:, None]) | ((before != _NOBODY) & (before != threads[:, None]))
        self._readers[words[is_shared]] = _SEVERAL
        return super().load(threads, addresses, size)

    def store(self, threads, addresses, data):
        words = self._words(threads, addresses, data.shape[1])
        self._require_own(self._readers, words, threads, "a write of what another thread is reading")
        self._require_own(self._writers, words, threads, "two writes")
        self._writers[words] = threads[:, None]
        self._require_own(self._writers, words, threads, "two writes")
        super().store(threads, addresses, data)

    def start_copy(self, threads, addresses, data):
        """Gives the function that ends it for some of the threads."""
        self.store(threads, addresses, data)
        words = self._words(threads, addresses, data.shape[1])
        self._writers[words] = _A_COPY

        def end(which):
            self._writers[words[which]] = threads[which, None]

        return end

    def barrier(self, blocks):
        readers, writers = (users.reshape(-1, self._size // 4) for users in (self._readers, self._writers))
        readers[blocks] = _NOBODY
        writers[blocks] = np.where(writers[blocks] == _A_COPY, _A_COPY, _NOBODY)
