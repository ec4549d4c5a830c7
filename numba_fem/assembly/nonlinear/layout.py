"""Where a nonlinear solid keeps the amplitudes of its modes and the history of its points."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from numba_fem.materials.logarithmic import FINITE_STATE_SIZE
from numba_fem.runtime.host.arrays import Floats


class StateLayout(NamedTuple):
    """The history has a row of `width` for each point, and then two reals for each if it `is_relieved`."""

    kind: str
    cells: int
    points: int  # per cell
    has_modes: bool
    law_width: int
    flows: bool
    is_plane_stress: bool  # a row then ends with H e_z
    is_relieved: bool  # its pointwise pressure yields

    @property
    def width(self) -> int:
        return self.law_width + 3 * self.is_plane_stress

    @property
    def modes(self) -> int:
        return 9 * self.cells * self.has_modes

    @property
    def state(self) -> int:
        return self.cells * self.points * self.width

    @property
    def relief(self) -> int:
        return 2 * self.cells * self.points * self.is_relieved


Layout = tuple[StateLayout, ...]


class BlockHistory(NamedTuple):
    of_law: Floats  # (cells, points, reals)
    across: Floats  # likewise, H e_z
    relief: Floats


def by_block(layout: Layout, history: Floats) -> Iterator[BlockHistory]:
    for block in layout:
        state, relief, history = np.split(history, np.cumsum([block.state, block.relief]))
        of_law, across = np.split(state.reshape(block.cells, block.points, block.width), [block.law_width], axis=2)
        yield BlockHistory(of_law=of_law, across=across, relief=relief)


def can_grow(small: Layout, finite: Layout) -> bool:
    """Whether they differ only in what laws that flow add to their state at finite strain, which starts as zeros."""
    return len(small) == len(finite) and all(
        old == new or (old.flows and old._replace(law_width=old.law_width + FINITE_STATE_SIZE) == new)
        for old, new in zip(small, finite, strict=True)
    )


def grown(history: Floats, small: Layout, finite: Layout) -> Floats:
    pieces = [np.empty(0)]
    for old, new in zip(by_block(small, history), finite, strict=True):
        of_law = np.pad(old.of_law, ((0, 0), (0, 0), (0, new.law_width - old.of_law.shape[2])))
        pieces += [np.concatenate([of_law, old.across], axis=2).ravel(), old.relief]
    return np.concatenate(pieces)
