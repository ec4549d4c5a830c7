"""A material as the operators take it: worked out for the cells of one mesh, and perhaps a sum of several terms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.materials import Floats, Inertia, Material

Indices = NDArray[np.integer[Any]]


class Films(NamedTuple):
    """Sides of cells that pass heat to their surroundings."""

    cells: Indices
    sides: Indices
    coefficients: Floats  # at each one's four Gauss points

    def among(self, cells: Indices) -> "Films":
        """For some of the cells, in increasing order."""
        places = np.searchsorted(cells, self.cells)
        is_kept = np.append(cells, -1)[places] == self.cells
        return Films(places[is_kept], self.sides[is_kept], self.coefficients[is_kept])


class Derived(Material):
    """`original`'s physics with these moduli. Each argument is a number or has one value a cell.

    `formulation` counts in `FORMULATIONS`. The matrix also has the plain mass of a density `inertia`, and the `films`.
    """

    modulus: Any
    ratio: Any
    formulation: Any
    inertia: Any
    films: Films | None
    original: Material

    def __init__(
        self,
        original: Material,
        modulus: Any,
        ratio: Any,
        formulation: Any = 0,
        inertia: Any = 0.0,
        films: Films | None = None,
    ) -> None:
        if np.size(formulation) == 0 or np.min(formulation) == np.max(formulation):
            formulation = int(np.max(formulation, initial=0))
        self._keep(modulus=np.asarray(modulus), ratio=np.asarray(ratio))
        physics = original.variants[formulation] if np.ndim(formulation) == 0 and formulation else original.physics
        self.__dict__.update(physics=physics, original=original, formulation=formulation, inertia=inertia, films=films)
        self.__dict__.update(cell_scaling=original.cell_scaling, brick_scaling=original.brick_scaling)

    def __reduce__(self) -> Any:
        return Derived, (self.original, self.modulus, self.ratio, self.formulation, self.inertia, self.films)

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
        values = self.modulus, self.ratio, self.formulation, self.inertia
        modulus, ratio, formulation, inertia = (change(value) if np.ndim(value) else value for value in values)
        return Derived(self.original, modulus, ratio, formulation, inertia, films)

    def among(self, cells: Callable[[], Indices]) -> "Derived":
        """For some cells in increasing order, which are listed only if they matter."""
        return self.with_cells(lambda values: values[cells()], self.films and self.films.among(cells()))

    def spread(self, cells: Indices, count: int) -> "Derived":
        """For a mesh of `count` cells, of which these are its own. The others have no stiffness."""

        def on_all(values: Any, elsewhere: Any = 0.0) -> Any:
            result = np.full(count, elsewhere)
            result[cells] = values
            return result

        formulation = on_all(self.formulation, self.formulation[0]) if np.ndim(self.formulation) else self.formulation
        inertia = on_all(self.inertia) if np.any(self.inertia) else 0.0
        films = self.films and self.films._replace(cells=cells[self.films.cells])
        return Derived(self.original, on_all(self.modulus), on_all(self.ratio), formulation, inertia, films)

    def over(self, divisor: float) -> "Derived":
        films = self.films and self.films._replace(coefficients=self.films.coefficients / divisor)
        modulus, inertia = self.modulus / divisor, self.inertia / divisor
        return Derived(self.original, modulus, self.ratio, self.formulation, inertia, films)

    def mass(self, density: Any) -> "Derived":
        """The consistent mass of these cells."""
        inertia = Inertia(1.0, 3)
        alike = np.array([inertia.variants.index(variant) for variant in inertia.variants], np.uint8)
        return Derived(inertia, density, self.ratio, alike[self.formulation])

    def adding(self, inertia: Any = 0.0, films: Films | None = None) -> "Derived":
        return Derived(self.original, self.modulus, self.ratio, self.formulation, inertia, films)
