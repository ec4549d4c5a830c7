"""What the process holds on a GPU, counted at the driver's door."""

import gc
import os
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from numba_fem.runtime.device.driver import api

HAS_THE_CARD_ALONE = "PYTEST_XDIST_WORKER" not in os.environ

_MADE_AND_RELEASED = {
    "arrays": (["cuMemAllocFromPoolAsync", "cuMemAlloc"], ["cuMemFreeAsync", "cuMemFree"]),
    "graphs": (["cuGraphCreate", "cuGraphInstantiate"], ["cuGraphDestroy", "cuGraphExecDestroy"]),
    "events": (["cuEventCreate"], ["cuEventDestroy"]),
    "streams": (["cuStreamCreate"], ["cuStreamDestroy"]),
    "registrations": (["cuMemHostRegister"], ["cuMemHostUnregister"]),
    "modules": (["cuModuleLoadData"], ["cuModuleUnload"]),
}


@contextmanager
def counting(on):
    """Gives a function for the numbers held at that moment, beyond those at the start. The CPU has none."""
    live = Counter()

    def counted(call, kind, change):
        def wrapper(*args):
            answer = call(*args)
            live[kind] += 0 if answer[0] else change
            return answer

        return wrapper

    def held():
        if on.name == "cpu":
            return Counter()
        gc.collect()
        on.synchronize(every_stream=True)
        return Counter({**live, "bytes": on.pool.bytes_in_use()})

    with ExitStack() as patches:
        for kind, pair in _MADE_AND_RELEASED.items():
            for names, change in zip(pair, (1, -1), strict=True):
                for name in names:
                    patches.enter_context(patch.object(api, name, counted(getattr(api, name), kind, change)))
        yield held
