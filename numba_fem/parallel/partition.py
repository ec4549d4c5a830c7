"""Sharing a mesh's nodes among parts, and the lists that their halo exchange needs. It needs no MPI."""

import numbers
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.mesh.mesh import Mesh, require_mesh
from numba_fem.mesh.part import Part
from numba_fem.parallel.owners import METHODS, with_midsides_at_their_ends
from numba_fem.runtime.device.communicator import Numbers
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError, counted
from numba_fem.runtime.host.arrays import Ints

_MOST_PARTS = 1 << 20


class Subdomain(NamedTuple):
    """One part. Its local nodes are the mesh's nodes `owned`, then `ghosts`: the other nodes of its cells.

    `global_cells` lists the mesh's cells that have an owned node, and `cells` (cells, nodes of each) their local nodes.
    `send` and `receive` are by neighbour: `send[q]` here and `receive[p]` on part q list the same nodes in the same
    order, each by its own local numbers.
    """

    owned: Numbers  # in increasing order
    ghosts: Numbers  # by owner and then in increasing order
    global_cells: Numbers  # in increasing order
    cells: NDArray[np.int32]
    send: dict[int, Numbers]
    receive: dict[int, Numbers]

    def __repr__(self) -> str:
        counts = len(self.owned), len(self.ghosts), len(self.cells), counted(len(self.send), "neighbour")
        return "<Subdomain: {:,} owned nodes, {:,} ghosts, {:,} cells, {}>".format(*counts)


class Partition:
    """A sequence with a `Subdomain` for each part. `owners` (nodes,) is the part of each node, as `method` chose it."""

    def __init__(self, method: str, owners: Ints, subdomains: Sequence[Subdomain]) -> None:
        self.method = method
        self.owners = owners
        self._subdomains = subdomains

    @property
    def balance(self) -> float:
        """The most nodes that a part owns, over the mean."""
        return max(len(part.owned) for part in self) * len(self) / len(self.owners)

    @property
    def interface(self) -> int:
        """The ghosts of all parts: the nodes that one exchange sends."""
        return sum(len(part.ghosts) for part in self)

    def __len__(self) -> int:
        return len(self._subdomains)

    def __getitem__(self, part: int) -> Subdomain:
        return self._subdomains[part]

    def __iter__(self) -> Iterator[Subdomain]:
        return iter(self._subdomains)

    def __repr__(self) -> str:
        return (
            f"<Partition: {len(self.owners):,} nodes in {len(self):,} parts by {self.method}, "
            f"balance {self.balance:.3f}, interface {self.interface:,} nodes>"
        )


def partition(mesh: Mesh, parts: int, method: str = "rcb") -> Partition:
    """Gives each node to one of `parts`, by "rcb" (recursive coordinate bisection), "metis" or "ranges" of numbers.

    >>> from numba_fem import box
    >>> partition(box((7, 1, 1)), 2)
    <Partition: 32 nodes in 2 parts by rcb, balance 1.000, interface 8 nodes>
    """
    require_whole(mesh)
    if isinstance(parts, bool) or not isinstance(parts, numbers.Integral) or not 0 < parts <= _MOST_PARTS:
        raise InputError(f"parts must be an integer from 1 to {_MOST_PARTS:,}, not {parts!r}")
    if not (isinstance(method, str) and method in METHODS):
        raise InputError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    owners = METHODS[method](mesh, int(parts))
    if mesh.has_mixed_orders:  # so that raising the linear cells gives no part a further cell
        owners = with_midsides_at_their_ends(mesh, owners)
    return Partition(method, owners, subdomains(mesh.cells, owners, int(parts)))


def require_whole(mesh: object) -> None:
    require_mesh(mesh)
    if isinstance(mesh, Part):
        raise InputError("this mesh is already a rank's part: pass the whole mesh")


def subdomains(cells: NDArray[np.int32], owners: Ints, parts: int) -> list[Subdomain]:
    """It sorts keys that start with the part's number, so the time does not grow with the number of parts."""
    node_count = len(owners)
    cell_count = len(cells)
    by_owner = np.argsort(owners, kind="stable")
    offsets = np.searchsorted(owners[by_owner], np.arange(parts + 1))
    number = np.empty(node_count, np.int64)
    number[by_owner] = np.arange(node_count)

    corner_owners = owners[cells]
    shared = np.flatnonzero((corner_owners != corner_owners[:, :1]).any(axis=1))
    sharing = distinct(corner_owners[shared].astype(np.int64) * cell_count + shared[:, None])
    by_first_corner = corner_owners[:, 0].astype(np.int64) * cell_count + np.arange(cell_count)
    cell_lists = _by_part(distinct(np.append(by_first_corner, sharing)), cell_count, parts)
    sharer, shared = np.divmod(sharing[:, None], cell_count)
    is_ghost = corner_owners[shared[:, 0]] != sharer
    ghost_lists = _by_part(distinct((sharer * node_count + number[cells[shared[:, 0]]])[is_ghost]), node_count, parts)

    local = np.empty(node_count, np.int32)
    result = list[Subdomain]()
    for part, (chosen, ghost_numbers) in enumerate(zip(cell_lists, ghost_lists, strict=True)):
        owned = by_owner[offsets[part] : offsets[part + 1]]
        ghosts = by_owner[ghost_numbers]
        local[owned] = np.arange(len(owned))
        local[ghosts] = np.arange(len(owned), len(owned) + len(ghosts))
        neighbours, starts = np.unique(owners[ghosts], return_index=True)
        receive = np.split(len(owned) + np.arange(len(ghosts)), starts[1:])
        result.append(
            Subdomain(
                owned=owned,
                ghosts=ghosts,
                global_cells=chosen,
                cells=local[cells[chosen]],
                send={},
                receive=dict(zip(neighbours.tolist(), receive, strict=False)),
            )
        )
    for part, subdomain in enumerate(result):
        for owner, places in subdomain.receive.items():
            result[owner].send[part] = ghost_lists[part][places - len(subdomain.owned)] - offsets[owner]
    return result


def _by_part(keys: Numbers, stride: int, parts: int) -> list[Numbers]:
    """From the sorted keys part * stride + value, the values of each part."""
    return np.split(keys % stride, np.searchsorted(keys, stride * np.arange(1, parts)))
