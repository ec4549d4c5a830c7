"""In a graph, a kernel may start as soon as the blocks of the one before it have ended, ahead of their writes.

After `let_next_start` it may start while they run. Its own blocks then crowd onto the multiprocessors that happen to
be free, so that pays only for a kernel that spends its time fetching constants.
"""

from numba_fem.runtime.lang.fetching import statement
from numba_fem.runtime.lang.jit import emitted

LEAST_CAPABILITY = 9, 0
LEAST_DRIVER = 12, 3

_WAIT = "griddepcontrol.wait;"
_RELEASE = "griddepcontrol.launch_dependents;"


@emitted(lambda: statement(_WAIT))
def await_earlier() -> None:
    """Asks for an early start. A thread calls it before it returns, writes, or reads what its graph has written."""


@emitted(lambda: statement(_RELEASE))
def let_next_start() -> None:
    """The next kernel may start once every block of this one has come here. It still awaits this one's end."""


def for_card(code: str, capability: tuple[int, int]) -> str:
    """A kernel is written once for all cards, so older ones lose the instructions in the PTX."""
    return code if capability >= LEAST_CAPABILITY else code.replace(_WAIT, "").replace(_RELEASE, "")


def is_asked_for(code: str) -> bool:
    return _WAIT in code
