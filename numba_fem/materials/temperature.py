"""Constants that depend on temperature, for any solid material.

The material is sampled on the host, so finely that its law's numbers are linear between the samples. A kernel then
interpolates those numbers at each point, and hands them to the law, which knows nothing of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.axes import Cylindrical
from numba_fem.materials.elastic import Anisotropic, Elastic, expansion_tensor
from numba_fem.materials.kirchhoff import of_linear
from numba_fem.materials.material import Material
from numba_fem.materials.nonlinear import Constitutive, Elasticity, IntegrationPoint, NonlinearLaw, NonlinearMaterial
from numba_fem.materials.orientation import EXPANSION, is_oriented, modulus_of, row_of
from numba_fem.materials.sections import PlaneSection
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, scratch, store, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.public import brief

_TOLERANCE = 1e-5  # relative, of each number between two samples
_MOST_SPLITS = 7  # into thirds, of the interval between two given temperatures

# The row has the number of samples, the temperature of zero expansion or NaN, and then a record for each sample:
# its temperature, its expansion tensor, its law's values, and its law's row.
_RECORDS = 2
_VALUES = 10


class _Sample(NamedTuple):
    temperature: float
    material: Material
    numbers: tuple[Floats, Floats, Floats]  # the expansion, the values and the row, at finite strain


class ByTemperature(NonlinearMaterial):
    """A material whose constants depend on the temperature, which a `ThermalStrain` gives.

    `material_at(temperature)` gives the material, of the same kind each time. `temperatures` has the ends of its range,
    beyond which it is constant, and any corners between them. Its `expansion` is the secant coefficient about the
    temperature `zero`, which by default is the reference of the `ThermalStrain`. Its density and axes must not vary.

    >>> def steel(temperature):
    ...     return Elastic(np.interp(temperature, [20, 400, 600], [210e9, 150e9, 65e9]), 0.3, expansion=12e-6)
    >>> ByTemperature(steel, [20, 400, 600])
    ByTemperature(Elastic(young=210000000000.0, poisson=0.3, expansion=1.2e-05), ..., temperatures=(20.0, 400.0, 600.0))
    """

    __all__ = "temperatures", "zero"

    temperatures: Floats
    zero: float | None
    _samples: tuple[_Sample, ...]

    def __init__(
        self, material_at: Callable[[float], Material], temperatures: ArrayLike, zero: float | None = None
    ) -> None:
        if not callable(material_at):
            raise InputError(
                f"ByTemperature takes a function that gives the material at a temperature, not a "
                f"{type(material_at).__name__}"
            )
        given = finite_numbers(temperatures, "temperatures")
        if given.ndim != 1 or not given.size or (np.diff(given) <= 0).any():
            raise InputError(f"temperatures must be a list of rising numbers, not {brief(given)}")
        if zero is not None and np.ndim(zero):
            raise InputError("zero must be one temperature")
        self._keep(temperatures=given, zero=None if zero is None else finite_numbers(zero, "zero"))

        first = _sampled(material_at, float(given[0]), None)
        corners = [first, *(_sampled(material_at, temperature, first) for temperature in given[1:].tolist())]
        samples = [first]
        for low, high in pairwise(corners):
            samples += _after(low, high, material_at, _MOST_SPLITS)
        at_rest = _at_rest(first.material)
        is_linear = not isinstance(first.material, NonlinearMaterial) or first.material.is_linear
        self.__dict__.update(at_rest=at_rest, axes=at_rest.axes, is_linear=is_linear, _samples=tuple(samples))

    def cell_properties(self) -> dict[str, Any]:
        return self.at_rest.cell_properties()

    def constitutive(self, properties: dict[str, Any], elasticity: Elasticity, nlgeom: bool) -> Constitutive:
        laws = [_constitutive(sample.material, nlgeom) for sample in self._samples]
        value_count = len(laws[0].values)
        width = max(8, 1 << (len(laws[0].row) - 1).bit_length())  # so that tables of like sizes share a kernel
        records = np.zeros((len(laws), _VALUES + value_count + width))
        for record, sample, law in zip(records, self._samples, laws, strict=True):
            numbers = np.concatenate([[sample.temperature], sample.numbers[0], law.values, law.row])
            record[: len(numbers)] = numbers

        values: list[Any] = [0.0] * value_count  # which are added to those of the table
        if isinstance(self.axes, np.ndarray):
            values[1:7] = elasticity.values[1:7]
            records[:, _VALUES + 1 : _VALUES + 7] = 0
        return Constitutive(
            law=_by_temperature(laws[0].law, value_count, width, is_oriented(elasticity.law)),
            values=tuple(values),
            row=np.append([len(laws), math.nan if self.zero is None else self.zero], records),
            yield_stress=min(law.yield_stress for law in laws),
        )

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={brief(value)}" for name, value in self.properties().items())
        return f"ByTemperature({self._samples[0].material!r}, ..., {arguments})"


def _at_rest(material: Material) -> Material:
    return material.at_rest if isinstance(material, NonlinearMaterial) else material


def _constitutive(material: Material, nlgeom: bool) -> Constitutive:
    """In its own axes, if each cell has others."""
    linear = _at_rest(material)
    row = np.zeros(1) if linear.constants is None else linear.constants
    if isinstance(linear, Anisotropic) and linear.constants is None:
        row = row_of(linear.stiffness / modulus_of(linear.stiffness), expansion_tensor(linear.expansion), None)
    elasticity = Elasticity(law=linear.law, values=linear.parameters(linear.cell_properties()), row=row)
    if isinstance(material, NonlinearMaterial):
        return material.constitutive(material.cell_properties(), elasticity, nlgeom)
    return of_linear(elasticity, nlgeom)


def _sampled(material_at: Callable[[float], Material], temperature: float, like: _Sample | None) -> _Sample:
    try:
        material = material_at(temperature)
        _require_tabulable(material)
        law = _constitutive(material, nlgeom=True)
        if like:
            _require_alike(material, law, like)
    except InputError as error:
        raise InputError(f"ByTemperature, at {temperature:g}: {error}") from None
    linear = _at_rest(material)
    if is_oriented(linear.law):
        expansion = law.row[EXPANSION : EXPANSION + 9]
    else:
        expansion = np.full(9, linear.cell_properties().get("expansion", 0.0))
    return _Sample(temperature=temperature, material=material, numbers=(expansion, np.array(law.values), law.row))


def _require_tabulable(material: Any) -> None:
    name = type(material).__name__
    if isinstance(material, PlaneSection):
        raise InputError(f"a section goes around the whole material: write {name}(ByTemperature(...))")
    if isinstance(material, ByTemperature) or not isinstance(material, Elastic | Anisotropic | NonlinearMaterial):
        raise InputError(f"the function must give a solid material, such as an Elastic or a Plastic, not {name}")
    linear = _at_rest(material)
    per_cell = [name for name, value in material.cell_properties().items() if np.ndim(value) and name != "density"]
    if isinstance(linear, Anisotropic) and linear.stiffness.ndim > 2:
        per_cell.append("stiffness")
    if per_cell:
        raise InputError(f"{per_cell[0]} must be the same in all cells: give each set of cells its own material")


def _require_alike(material: Material, law: Constitutive, other: _Sample) -> None:
    if law.law != _constitutive(other.material, nlgeom=True).law:
        raise InputError(
            f"the material must be of the same kind as at {other.temperature:g}, with the same kinds of hardening, "
            f"but is {material!r}"
        )
    if len(law.row) != len(other.numbers[2]):
        raise InputError(f"each table must have as many rows as at {other.temperature:g}")
    linear, other_linear = _at_rest(material), _at_rest(other.material)
    densities: list[Any] = [one.cell_properties().get("density") for one in (linear, other_linear)]
    if not np.array_equal(*densities):
        raise InputError("the density must not vary, since a cell keeps its mass: give that of the mesh as it is drawn")
    axes: list[Any] = [repr(a) if isinstance(a, Cylindrical) else a for a in (linear.axes, other_linear.axes)]
    if not np.array_equal(*axes):
        raise InputError(f"the axes must be those at {other.temperature:g}")


def _after(low: _Sample, high: _Sample, material_at: Callable[[float], Material], splits: int) -> Iterator[_Sample]:
    """The samples that follow `low`, up to `high`."""
    span = high.temperature - low.temperature
    thirds = [_sampled(material_at, low.temperature + span * share, low) for share in (1 / 3, 2 / 3) if splits]
    if all(_is_on_line(low, high, sample) for sample in thirds):
        yield high
        return
    for start, end in pairwise([low, *thirds, high]):
        yield from _after(start, end, material_at, splits - 1)


def _is_on_line(low: _Sample, high: _Sample, sample: _Sample) -> bool:
    share = (sample.temperature - low.temperature) / (high.temperature - low.temperature)
    for a, b, exact, rounding in zip(low.numbers, high.numbers, sample.numbers, (1e-14, 0, 1e-14), strict=True):
        allowed = _TOLERANCE * np.maximum(np.abs(a), np.abs(b)) + rounding * np.abs(exact).max(initial=0)
        if (np.abs(a + share * (b - a) - exact) > allowed).any():
            return False
    return True


@jitable
def _around(row: Array, stride: int, temperature: Real) -> tuple[int, int, Real]:
    """Where the records on both sides of the temperature start, and the share of the upper one."""
    low = 0
    high = int(row[0]) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if row[_RECORDS + stride * middle] <= temperature:
            low = middle
        else:
            high = middle
    below = _RECORDS + stride * low
    above = _RECORDS + stride * high
    if temperature >= row[above]:
        return above, above, 0.0
    if temperature <= row[below]:
        return below, below, 0.0
    return below, above, (temperature - row[below]) / (row[above] - row[below])


@jitable
def _expanded(row: Array, stride: int, temperature: Real, zero: Real) -> Vec:
    """alpha(T) (T - zero)."""
    below, above, share = _around(row, stride, temperature)
    alpha = load(tail(row, below + 1), 0, 9)
    return (alpha + (load(tail(row, above + 1), 0, 9) - alpha) * share) * (temperature - zero)


@cache
def _by_temperature(law: NonlinearLaw, value_count: int, width: int, has_tensors: bool) -> NonlinearLaw:
    """A law that `has_tensors` reads its expansion from its row."""
    own_row = _VALUES + value_count
    stride = own_row + width

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        below, above, share = _around(row, stride, point.temperature)
        lower = load(tail(row, below + _VALUES), 0, value_count)
        upper = load(tail(row, above + _VALUES), 0, value_count)
        blended = scratch(width, row)
        for k in range(width):
            entry = row[below + own_row + k]
            blended[k] = entry + (row[above + own_row + k] - entry) * share

        reference = point.reference_temperature
        zero = reference if math.isnan(row[1]) else row[1]
        thermal_strain = _expanded(row, stride, point.temperature, zero) - _expanded(row, stride, reference, zero)
        if has_tensors:
            store(tail(blended, EXPANSION), 0, thermal_strain)
        here = IntegrationPoint(
            X=point.X,
            temperature=point.temperature,
            reference_temperature=reference,
            thermal_strain=1.0 if has_tensors else thermal_strain[0],
            time=point.time,
            dt=point.dt,
        )
        return law.update(H, state, values + lower + (upper - lower) * share, blended, here)

    return replace(law, update=update)
