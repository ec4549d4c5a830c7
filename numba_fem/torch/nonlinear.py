"""A nonlinear model's material, from the tensors that a user gives to the inputs of its laws."""

from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from numba_fem.analysis.adjoint.hyperelastic import HyperelasticModel
from numba_fem.assembly.assignment import Materials
from numba_fem.assembly.cell_values import cell_mask
from numba_fem.assembly.nonlinear.adjustable import WEIGHTS, AdjustableMaterial
from numba_fem.materials.elastic import Elastic
from numba_fem.materials.hyperelastic import NeuralMaterial
from numba_fem.materials.network_weights import is_function, require_same_function
from numba_fem.materials.written import WrittenMaterial
from numba_fem.runtime.errors import InputError, in_words
from numba_fem.torch.checks import as_tensor, per_cell

_KEYWORDS = "young", "poisson"

_Found = dict[tuple[AdjustableMaterial, str], Tensor]


class ParameterTensors:
    """`materials` are as the Solver was given them."""

    def __init__(self, model: HyperelasticModel, materials: Materials) -> None:
        self.model = model
        self._mesh = model.model.given
        self._sets = list(materials) if isinstance(materials, Mapping) else []
        self._matching: WeakSet[torch.nn.Module] = WeakSet()

    def checked(self, given: dict[str, Any], place: torch.device) -> dict[str, Tensor]:
        """Flat tensors, by what messages call them."""
        materials = self.model.materials
        found: _Found = {}
        if "parameters" in given:
            for material, cells, parameters in self._by_material(given["parameters"]):
                for name, value in self._named(material, parameters, place).items():
                    self._add(found, material, name, value, cells)

        for name in [name for name in given if name != "parameters"]:
            takers = [material for material in materials if name in _KEYWORDS and name in material.names]
            if not takers:
                own = [f"{one}=" for one in _KEYWORDS if any(one in material.names for material in materials)]
                keywords = in_words([*own, "parameters="]) if materials else "no properties"
                raise InputError(f"{name}= is not for {self.model.model.materials}, which takes {keywords}")
            for material in takers:
                if (material, name) in found:
                    raise InputError(f"{name} is given twice: as {name}= and in parameters=")
                found[material, name] = self._constant(name, given[name], place)
        return {self._label(material, name): value for (material, name), value in found.items()}

    def material(self, given: dict[str, Tensor]) -> tuple[Tensor | None, ...]:
        """The model's inputs, from those that have been `checked`."""
        return tuple(given.get(self._label(one, name)) for one in self.model.materials for name in one.names)

    def _label(self, material: AdjustableMaterial, name: str) -> str:
        return f"{name} of {self._sets[material.number]!r}" if len(self.model.materials) > 1 else name

    def _by_material(self, parameters: Any) -> Iterator[tuple[AdjustableMaterial, Any, Any]]:
        """Each with a mask of the cells that are meant, or None for all its own."""
        model = self.model.model
        materials = self.model.materials
        if _has_keys(parameters) and self._sets and set(parameters.keys()) <= set(self._sets):
            for name, its in parameters.items():
                cells = cell_mask(self._mesh, name, "parameters")
                takers = [material for material in materials if cells[material.cells].any()]
                if not takers:
                    raise InputError(f"parameters: the material of {name!r} has none that have gradients")
                yield takers[0], None if cells[takers[0].cells].all() else cells, its
            return

        takers = [one for one in materials if not isinstance(one.material, Elastic)] or materials
        if not takers:
            raise InputError(f"parameters= is not for {model.materials}: it has none that have gradients")
        if len(takers) > 1:
            raise InputError(
                f"with several materials, parameters must be a dict by cell set, with keys of {self._sets}"
            )
        yield takers[0], None, parameters

    def _add(self, found: _Found, material: AdjustableMaterial, name: str, value: Tensor, cells: Any) -> None:
        """Sets that have equal materials share one."""
        if cells is not None and name == WEIGHTS:
            raise InputError("sets that take different weights need a NeuralMaterial each, but these share one")
        if cells is not None:
            others = found.get((material, name), as_tensor(material.given[name], name, value.device))
            value = torch.where(torch.as_tensor(cells, device=value.device), value, others)
        found[material, name] = value

    def _named(self, material: AdjustableMaterial, parameters: Any, place: torch.device) -> dict[str, Tensor]:
        """By the material's `names`. A dict may leave some out."""
        own = material.material
        if isinstance(own, NeuralMaterial) and not _has_keys(parameters):
            return {WEIGHTS: self._weights(material, parameters, place)}

        keys = getattr(own, "parameter_keys", None) or list(material.given)
        names = dict(zip([*keys, WEIGHTS], material.names, strict=False))
        if _has_keys(parameters):
            entries = dict(_by_term(parameters, names))
            if isinstance(own, WrittenMaterial) and own.parameter_keys is None:
                raise InputError(f"this {type(own).__name__} has a list of parameters, so give a list or a tensor")
            for key in [key for key in entries if key not in names]:
                raise InputError(f"parameters has {key!r}, but this {type(own).__name__} has only {list(names)}")
            values = {names[key]: value for key, value in entries.items()}
        else:
            values = dict(zip(material.names, self._listed(material, parameters, list(names)), strict=True))
        return {
            name: self._weights(material, value, place) if name == WEIGHTS else self._constant(name, value, place)
            for name, value in values.items()
        }

    def _listed(self, material: AdjustableMaterial, parameters: Any, keys: list[str]) -> list[Any]:
        """An entry for each constant. A material's only one needs no list around it."""
        count = len(keys)
        is_array = hasattr(parameters, "shape")
        if isinstance(parameters, torch.nn.Module) and not isinstance(parameters, torch.nn.ParameterList):
            raise InputError(
                f"a module gives the weights of a NeuralMaterial, not the parameters of {material.material}"
            )
        if count == 1 and is_array and parameters.shape[:1] != (1,):
            return [parameters]
        listed = list(parameters) if (parameters.ndim if is_array else np.iterable(parameters)) else [parameters]
        if len(listed) != count:
            raise InputError(
                f"parameters must have {count} entries, each a number or one per cell, for {material.material}, "
                f"not {f'shape {tuple(parameters.shape)}' if is_array else len(listed)}"
            )
        return listed

    def _constant(self, name: str, value: Any, place: torch.device) -> Tensor:
        """(1,) or (cells,)."""
        tensor = as_tensor(value, name, place)
        return tensor.reshape(1) if tensor.shape in ((), (1,)) else per_cell(self._mesh, name, tensor)

    def _weights(self, material: AdjustableMaterial, weights: Any, place: torch.device) -> Tensor:
        assert isinstance(material.material, NeuralMaterial)
        flat = torch.cat([as_tensor(one, WEIGHTS, place).reshape(-1) for one in material.material.matched(weights)])
        if is_function(weights) and weights not in self._matching:
            require_same_function(weights, material.material.mlp, flat.detach().cpu().numpy())
            self._matching.add(weights)
        return flat


def _has_keys(parameters: Any) -> bool:
    return isinstance(parameters, Mapping | torch.nn.ParameterDict)


def _by_term(parameters: Any, names: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """Its items, with an Ogden's `mu` as mu1, mu2 and so on."""
    for key, value in parameters.items():
        if key in names or f"{key}1" not in names:
            yield key, value
            continue
        count = sum(f"{key}{k + 1}" in names for k in range(len(names)))
        terms = list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value]
        if len(terms) != count:
            raise InputError(f"parameters[{key!r}] must have an entry for each of {count} terms, not {len(terms)}")
        yield from ((f"{key}{k + 1}", term) for k, term in enumerate(terms))
