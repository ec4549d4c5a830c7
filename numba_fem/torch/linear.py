"""A linear model's material, from the properties that a user gives to the parameters of its laws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numba_fem.analysis.adjoint.linear import LinearModel
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.driver import StepDriver
from numba_fem.assembly.assignment import merged
from numba_fem.assembly.cell_values import flat_values
from numba_fem.materials.conductive import Conductive
from numba_fem.materials.elastic import Elastic
from numba_fem.materials.fourier import FOURIER
from numba_fem.materials.material import Material
from numba_fem.materials.sections import without_section
from numba_fem.runtime.errors import InputError, in_words
from numba_fem.torch.checks import as_tensor, per_cell


class LinearMaterial:
    def __init__(self, driver: StepDriver, loads: Sequence[Condition]) -> None:
        self.model = LinearModel(driver.current, driver.options, loads)
        self._mesh = driver.mesh
        self._materials = materials = driver.current.model.materials
        self._names = set.intersection(*map(_names_of, materials.members))
        self._constants: dict[tuple[str, torch.device], Tensor] = {}

    def checked(self, given: dict[str, Any], place: torch.device) -> dict[str, Tensor]:
        """A value for each cell."""
        for name in given.keys() - self._names:
            names = in_words(f"{one}=" for one in sorted(self._names))
            raise InputError(f"{name}= is not for {self._materials}, which takes {names}")
        return {name: per_cell(self._mesh, name, as_tensor(value, name, place)) for name, value in given.items()}

    def material(self, given: dict[str, Tensor]) -> tuple[Tensor | None, ...]:
        """Each cell's modulus, and lambda / mu if Poisson's ratio is given."""
        if not given:
            return ()
        place = next(iter(given.values())).device
        ratio = None
        if "poisson" in given:
            young = given["young"] if "young" in given else self._constant("young", place)
            modulus, ratio = self._lame(young, given["poisson"])
        elif "young" in given:
            modulus = given["young"] * self._constant("modulus per young", place)
        else:
            modulus = given["conductivity"] if "conductivity" in given else self._constant("modulus", place)
        return modulus * given["scale"] if "scale" in given else modulus, ratio

    def _lame(self, young: Tensor, poisson: Tensor) -> tuple[Tensor, Tensor]:
        """The materials' own formulas take tensors too. Only lambda differs, in plane stress."""
        members = self._materials.members
        properties = {"young": young, "poisson": poisson}
        mu, lam_over_mu = members[0].parameters(properties)
        for other in members[1:]:
            if other.law != members[0].law:
                has_first_law = self._constant("has the first law", young.device) > 0
                return mu, torch.where(has_first_law, lam_over_mu, other.parameters(properties)[1])
        return mu, lam_over_mu

    def _constant(self, name: str, place: torch.device) -> Tensor:
        """(cells,), from the Solver's material."""
        if (name, place) not in self._constants:
            with torch.inference_mode(False):
                values = torch.tensor(np.asarray(self._on_host(name), np.float64), device=place)
                self._constants[name, place] = values.expand(self._mesh.cell_count)
        return self._constants[name, place]

    def _on_host(self, name: str) -> Any:
        materials = self._materials
        members = materials.members
        if name == "modulus":
            return materials.parameters[0]
        if name == "has the first law":
            return np.array([member.law == members[0].law for member in members])[materials.phases]
        own = "young" if name == "young" else "poisson"
        by_member = [{own: flat_values(self._mesh, own, member.cell_properties()[own])} for member in members]
        values = merged(by_member, materials.phases, missing=np.nan)[own]
        return values if name == "young" else 1 / (2 + 2 * values)


def _names_of(member: Material) -> set[str]:
    """The keywords that it takes."""
    own = without_section(member)
    if isinstance(own, Elastic):
        return {"young", "poisson", "scale"}
    return {"conductivity", "scale"} if isinstance(own, Conductive) and own.law == FOURIER else {"scale"}
