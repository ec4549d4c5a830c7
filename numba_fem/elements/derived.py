"""A material as the operators take it: worked out for the cells of one mesh, and perhaps a sum of several terms."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.catalogue import FULL, INCOMPATIBLE, MIXED, REDUCED
from numba_fem.materials.anisotropic import Composite
from numba_fem.materials.material import ElementMatrix, Inertia, Material
from numba_fem.runtime.host.arrays import Floats

Indices = NDArray[np.integer[Any]]

_BY_CELL = "modulus", "ratio", "formulation", "law", "inertia"


class Films(NamedTuple):
    """Sides of cells that pass heat to their surroundings."""

    cells: Indices
    sides: Indices
    coefficients: Floats  # at each one's Gauss points

    def among(self, cells: Indices) -> "Films":
        """For some of the cells, in increasing order."""
        places = np.searchsorted(cells, self.cells)
        is_kept = np.append(cells, -1)[places] == self.cells
        return Films(places[is_kept], self.sides[is_kept], self.coefficients[is_kept])


class Derived(Material):
    """`original`'s physics with these moduli. Each argument is a number or has one value a cell.

    `formulation` counts in `FORMULATIONS`, and `law` in a `Composite`'s laws. The matrix also has the plain mass of a
    density `inertia`, and the `films`.
    """

    modulus: Any
    ratio: Any
    formulation: Any
    law: Any
    inertia: Any
    films: Films | None
    original: Material

    def __init__(
        self,
        original: Material,
        modulus: Any,
        ratio: Any,
        formulation: Any = 0,
        law: Any = 0,
        inertia: Any = 0.0,
        films: Films | None = None,
    ) -> None:
        formulation = _one_if_equal(formulation)
        law = _one_if_equal(law)
        self._keep(modulus=np.asarray(modulus), ratio=np.asarray(ratio))
        variant = None if np.ndim(formulation) else original.variants.get(formulation)
        self.__dict__.update(physics=variant or original.physics)
        self.__dict__.update(original=original, formulation=formulation, law=law, inertia=inertia, films=films)
        self.__dict__.update(cell_scaling=original.cell_scaling, brick_scaling=original.brick_scaling)

    def __reduce__(self) -> Any:
        return Derived, (self.original, *(getattr(self, name) for name in _BY_CELL), self.films)

    def changed(self, **changes: Any) -> "Derived":
        return Derived(self.original, **{name: getattr(self, name) for name in (*_BY_CELL, "films")} | changes)

    def moduli(self, flat: dict[str, Any]) -> tuple[Any, Any]:
        return flat["modulus"], flat["ratio"]

    def terms(self) -> list[Material]:
        """Materials of one physics each, whose matrices add up to this one's but for the films."""
        terms: list[Material] = [self]
        if np.ndim(self.formulation):
            terms = [
                Derived(self.original, self.modulus * (self.formulation == number), self.ratio, number)
                for number in np.flatnonzero(np.bincount(self.formulation)).tolist()
            ]
        return terms + ([Inertia(self.inertia, self.physics.components)] if np.any(self.inertia) else [])

    def with_cells(self, change: Callable[[Any], Any], films: Films | None = None) -> "Derived":
        """With `change` applied to whatever has a value a cell."""
        varying = [name for name in _BY_CELL if np.ndim(getattr(self, name))]
        return self.changed(films=films, **{name: change(getattr(self, name)) for name in varying})

    def among(self, cells: Callable[[], Indices]) -> "Derived":
        """For some cells in increasing order, which are listed only if they matter."""
        return self.with_cells(lambda values: values[cells()], self.films and self.films.among(cells()))

    def spread(self, cells: Indices, count: int) -> "Derived":
        """For a grid of `count` cells, of which these are its own. The others have no stiffness."""

        def on_all(values: Any, elsewhere: Any = 0.0) -> Any:
            result = np.full(count, elsewhere)
            result[cells] = values
            return result

        ratio, formulation, law = (
            on_all(values, values[0]) if np.ndim(values) else values
            for values in (self.ratio, self.formulation, self.law)
        )
        inertia = on_all(self.inertia) if np.any(self.inertia) else 0.0
        films = self.films and self.films._replace(cells=cells[self.films.cells])
        return Derived(self.original, on_all(self.modulus), ratio, formulation, law, inertia, films)

    def over(self, divisor: float) -> "Derived":
        films = self.films and self.films._replace(coefficients=self.films.coefficients / divisor)
        return self.changed(modulus=self.modulus / divisor, inertia=self.inertia / divisor, films=films)

    @property
    def suits_grids(self) -> bool:
        return not isinstance(self.original, Composite)

    @cached_property
    def is_symmetric(self) -> bool:
        if not isinstance(self.original, ElementMatrix):
            return True
        matrix = self.original.matrix
        return bool(np.abs(matrix - matrix.T).max() <= 1e-10 * np.abs(matrix).max())

    def transposed(self) -> "Derived":
        return self._with_matrix(lambda matrix: matrix.T)

    def symmetric_part(self) -> "Derived":
        """(K + K') / 2."""
        return self._with_matrix(lambda matrix: (matrix + matrix.T) / 2)

    def _with_matrix(self, change: Callable[[Floats], Floats]) -> "Derived":
        if not isinstance(self.original, ElementMatrix):
            return self
        original = ElementMatrix(change(self.original.matrix))
        return Derived(original, *(getattr(self, name) for name in _BY_CELL), films=self.films)  # type: ignore[misc]

    def mass(self, density: Any, with_bubbles: bool = True) -> "Derived":
        """The consistent mass of these cells. That of bubbles is known only where the material is isotropic."""
        has_bubbles = np.isin(self.formulation, (INCOMPATIBLE, MIXED)) & (self.law == 0) & with_bubbles
        formulation = np.select([has_bubbles, self.formulation == REDUCED], [INCOMPATIBLE, REDUCED], FULL)
        return Derived(Inertia(1.0, self.physics.components), density, self.ratio if with_bubbles else 0.0, formulation)


def _one_if_equal(numbers: Any) -> Any:
    return numbers if np.size(numbers) and np.min(numbers) != np.max(numbers) else int(np.max(numbers, initial=0))
