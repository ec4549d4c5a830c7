"""In a graph, a kernel may start as soon as the blocks of the one before it have ended, ahead of their writes.

It could start while they run, but then its own blocks crowd onto the multiprocessors that happen to be free.
"""

from numba_fem.runtime.fetching import statement
from numba_fem.runtime.jit import emitted

LEAST_CAPABILITY, LEAST_DRIVER = (9, 0), 12030

_WAIT = "griddepcontrol.wait;"


@emitted(lambda: statement(_WAIT))
def await_earlier() -> None:
    """Asks for an early start. Every thread must call it before it touches an array or returns."""


def for_card(code: str, capability: tuple[int, int]) -> str:
    """A kernel is written once for all cards, so older ones lose the instruction in the PTX."""
    return code if capability >= LEAST_CAPABILITY else code.replace(_WAIT, "")


def is_asked_for(code: str) -> bool:
    return _WAIT in code
