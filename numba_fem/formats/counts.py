"""The largest numbers of nodes and cells that 32-bit indices allow. Readers check them before they allocate."""

from numba_fem.runtime.errors import InputError

MAX_NODES = 2**31 - 1


MAX_CELLS = 2**29 - 1  # of eight nodes or fewer: a place in the flat cells has 32 bits


def require_numberable(node_count: int, cell_count: int, width: int = 8) -> None:
    """Refuse a mesh that is too large to index. `width` is the number of nodes in its largest cell."""
    most_cells = MAX_CELLS * 8 // max(width, 8)
    if node_count > MAX_NODES or cell_count > most_cells:
        raise InputError(
            f"{node_count:,} nodes and {cell_count:,} cells are too many to list: "
            f"the limits are {MAX_NODES:,} and {most_cells:,}"
        )
