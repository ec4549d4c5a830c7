"""The layer."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from numba_fem.analysis.adjoint.equilibrium import SolveInputs
from numba_fem.analysis.adjoint.hyperelastic import HyperelasticModel
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.load_array import with_arrays
from numba_fem.analysis.solver import Loads, Solver
from numba_fem.runtime.errors import InputError
from numba_fem.solvers.method import check_stopping
from numba_fem.torch.bridge import Bridge
from numba_fem.torch.checks import as_tensor, require_in_range
from numba_fem.torch.linear import LinearMaterial
from numba_fem.torch.nodes import NodeMaps
from numba_fem.torch.nonlinear import ParameterTensors
from numba_fem.torch.result import InputTensors, TensorResult
from numba_fem.torch.stress import StressMaps

_RTOL_BELOW_FLOAT64 = 1e-6


class Solve(torch.nn.Module):
    """A `Solver` as a layer: a call gives the displacement or the temperature, with gradients by the adjoint method.

    `loads` are conditions that act in every call, as `Solver.solve` takes them. `rtol` is that of the solve and of its
    adjoint: by default `solve`'s, rounding for a nonlinear model, or 1e-6 if no tensor is float64.
    The Solver's own results do not change.

    >>> import torch
    >>> from numba_fem import Elastic, Fixed, Force, Solver, box
    >>> solver = Solver(box((2, 1, 1), size=(2, 1, 1)), Elastic(young=100, poisson=0), [Fixed("xmin")])
    >>> layer = Solve(solver, [Force("xmax", (1, 0, 0))])
    >>> young = torch.tensor([100.0, 200.0], dtype=torch.float64, requires_grad=True)
    >>> layer(young=young)[-1, 0].backward()
    >>> young.grad.numpy().round(6).tolist()
    [-0.0001, -2.5e-05]
    """

    def __init__(self, solver: Solver, loads: Loads = (), rtol: float | None = None) -> None:
        super().__init__()
        if not isinstance(solver, Solver):
            raise InputError(f"Solve takes a Solver(mesh, material, supports), not a {type(solver).__name__}")
        if solver.mesh.communicator.size > 1:
            raise InputError("a Solve runs in one process: give each rank a Solver on a whole mesh, not on a part")
        if rtol is not None:
            check_stopping(rtol, None)
        self._solver = solver
        self._loads = problem.listed(with_arrays(loads))
        self._rtol = rtol
        self._lock = threading.RLock()
        self._set_up()

    def forward(self, **inputs: Any) -> Tensor:
        """The displacement or the temperature of `solve` with these inputs. A call of the layer comes here."""
        return self.solve(**inputs).by_node

    def solve(
        self,
        *,
        young: Any = None,
        poisson: Any = None,
        conductivity: Any = None,
        scale: Any = None,
        parameters: Any = None,
        forces: Any = None,
        prescribed: Any = None,
        points: Any = None,
    ) -> TensorResult:
        """Each input is a tensor, or numbers that need no gradient. One that is left out is as the Solver has it.

        `young`, `poisson` and `conductivity` are a number or one per cell. So is `scale`, a factor on any material's
        stiffness. `parameters` are those of a hyperelastic material, or the weights of a `NeuralMaterial`.

        `forces` (or heat flows) add to the loads. Of `prescribed`, the entries count that `Fixed` or `Temperature`
        hold. Both have the displacement's shape, or are flat. `points` are the nodes' places.

        The results have the precision of the tensors, and lie on their device.
        """
        parameters = list(parameters) if isinstance(parameters, Iterator) else parameters
        of_material = _given(young=young, poisson=poisson, conductivity=conductivity, scale=scale)
        of_material |= _given(parameters=parameters)
        at_nodes = _given(forces=forces, prescribed=prescribed, points=points)
        with self._lock:
            if self._solver._driver.current is not self._current:
                self._set_up()
            self._nodes.require_differentiable(forces)
            place, dtype = self._place_and_dtype([*of_material.values(), *at_nodes.values()])
            at_nodes = {name: as_tensor(value, name, place) for name, value in at_nodes.items()}
            of_material = self._material.checked(of_material, place)
            require_in_range(of_material | at_nodes)
            tensors = self._input_tensors(of_material, at_nodes, place)

            model = self._material.model
            bridge = Bridge(device=model.model.device, place=place, lock=self._lock)
            rtol = self._rtol or (model.usual_rtol if dtype == torch.float64 else _RTOL_BELOW_FLOAT64)
            state = model.solve(_as_arrays(tensors, bridge), float(rtol))
            return TensorResult(state, tensors, bridge, (self._nodes, self._stresses), dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Solve:
        """It has no weights, so the copies of a model may share it."""
        return self

    def extra_repr(self) -> str:
        model = self._current.model
        return f"{model.dofs.size:,} unknowns, {model.materials}, on {model.device}"

    def _set_up(self) -> None:
        """For the Solver as it is after its last `update`."""
        solver = self._solver
        driver = solver._driver
        with solver._lock:
            own_loads = solver._nonlinear_case(self._loads)[1] if solver._step else []  # which may add to the set-up
            changed_supports, loads = driver.split(self._loads)
            values = driver.dirichlet_values(changed_supports)
            self._material: LinearMaterial | ParameterTensors = (
                ParameterTensors(HyperelasticModel(driver, solver._step, own_loads, values), solver.material)
                if solver._step
                else LinearMaterial(driver, loads)
            )
            self._nodes = NodeMaps(driver.current, values)
            self._stresses = StressMaps(driver.current.model)
            self._changed_values = values if changed_supports else None
            self._current = driver.current

    def _input_tensors(
        self, of_material: dict[str, Tensor], at_nodes: dict[str, Tensor], place: torch.device
    ) -> InputTensors:
        nodes = self._nodes
        dirichlet = None if self._changed_values is None else torch.tensor(self._changed_values, device=place)
        return InputTensors(
            forces=nodes.forces(at_nodes["forces"]) if "forces" in at_nodes else None,
            dirichlet=nodes.dirichlet(at_nodes["prescribed"]) if "prescribed" in at_nodes else dirichlet,
            points=nodes.points(at_nodes["points"]) if "points" in at_nodes else None,
            material=self._material.material(of_material),
        )

    def _place_and_dtype(self, inputs: list[Any]) -> tuple[torch.device, torch.dtype]:
        """A GPU's if any tensor is on one. With no tensor, it is float64 where the Solver is."""
        tensors = [tensor for value in inputs for tensor in _tensors_in(value)]
        if not tensors:
            device = self._current.model.device
            return torch.device(device.name if torch.cuda.is_available() else "cpu"), torch.float64
        reals = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
        place = next((tensor.device for tensor in tensors if tensor.is_cuda), torch.device("cpu"))
        return place, reduce(torch.promote_types, reals) if reals else torch.float64


def _given(**inputs: Any) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if value is not None}


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield from value.parameters()
    elif isinstance(value, list | tuple | Mapping):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(one)


def _as_arrays(tensors: InputTensors, bridge: Bridge) -> SolveInputs:
    forces, dirichlet, points, *material = (
        None if tensor is None else bridge.array(tensor)
        for tensor in (tensors.forces, tensors.dirichlet, tensors.points, *tensors.material)
    )
    return SolveInputs(forces=forces, dirichlet=dirichlet, points=points, material=tuple(material))
