"""The few services that not every operating system has."""

import ctypes
import os
import sys
import time
from collections.abc import Callable

IS_WINDOWS = sys.platform == "win32"


def after_fork(work: Callable[[], None]) -> None:
    """Runs `work` in every forked child. Windows has none."""
    if not IS_WINDOWS:
        os.register_at_fork(after_in_child=work)


def let_others_run() -> None:
    """Gives up the core. On Linux, even a sleep of no time takes 50 microseconds."""
    if IS_WINDOWS:
        time.sleep(0)
    else:
        os.sched_yield()


def address_of_yield() -> int:
    """The C function by which compiled code gives up the core."""
    function = ctypes.CDLL("kernel32").SwitchToThread if IS_WINDOWS else ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
