"""Small linear models for `Solve`, each with a value for every input that it takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

import numba_fem as fem
from element_meshes import box_of
from numba_fem.torch import Solve
from tied_parts import stack, top_of


class Case(NamedTuple):
    mesh: fem.Mesh
    material: Callable[..., Any]  # of the `properties`
    properties: tuple[str, ...]
    supports: list
    loads: list
    options: dict = {}  # noqa: RUF012
    is_movable: bool = True
    poisson: tuple[float, float] = (0.2, 0.4)

    def values(self, seed=0):
        """For every input. The prescribed values are at the nodes of the first support."""
        rng, mesh = np.random.default_rng(seed), self.mesh
        is_heat = "conductivity" in self.properties
        shape = (mesh.node_count,) if is_heat else mesh.points.shape
        ranges = {"young": (1, 3), "poisson": self.poisson, "conductivity": (1, 3), "scale": (1, 3)}
        values = {name: rng.uniform(*ranges[name], mesh.cell_count) for name in self.properties}
        values["forces"] = rng.choice([-1, 1], shape) * rng.uniform(0.05, 0.1, shape)
        values["prescribed"] = 0.1 * rng.standard_normal(shape)
        if self.is_movable:
            values["points"] = mesh.points + 0.02 * mesh.shortest_edge * rng.standard_normal(mesh.points.shape)
        return values

    def solver(self, device="cpu", **options):
        usual = {"young": 2.0, "poisson": 0.3, "conductivity": 2.0, "scale": 1.0}
        material = self.material(*(usual[name] for name in self.properties))
        return fem.Solver(self.mesh, material, self.supports, nlgeom=False, device=device, **self.options | options)

    def layer(self, device="cpu", rtol=None, **options):
        return Solve(self.solver(device, **options), self.loads, rtol)


def tensors(values, device="cpu"):
    return {name: torch.tensor(value, device=device, requires_grad=True) for name, value in values.items()}


def elastic(young, poisson):
    return fem.Elastic(young, poisson, density=0.3, expansion=0.01)


def solid(kind, shape=(2, 1, 1), **more):
    mesh = box_of(kind, shape, size=(2, 1, 1)[: len(shape)], shift=0.1)
    down = np.eye(len(shape))[-1] * -0.2
    end = mesh.faces(x=2)
    loads = [fem.Pressure(mesh.faces(y=1), 0.1), fem.Traction(end, down), fem.Force(end, np.roll(down, 1))]
    loads += [fem.Gravity(down), fem.ThermalStrain(np.arange(mesh.node_count) % 5)]
    return Case(mesh, elastic, ("young", "poisson"), [fem.Fixed(mesh.faces(x=0))], loads)._replace(**more)


def ring():
    mesh = box_of("quad4", (2, 2), shift=0.1).mapped(lambda points: points + [1, 0])
    loads = [fem.Pressure(mesh.faces(x=1), 0.1), fem.Force(mesh.faces(y=1), (0, 1)), fem.Gravity((0, -1))]
    supports = [fem.Fixed(mesh.faces(y=0))]
    return Case(mesh, lambda *values: fem.Axisymmetric(elastic(*values)), ("young", "poisson"), supports, loads)


def heat():
    mesh = box_of("hex8", (2, 2, 1), shift=0.1)
    supports = [fem.Temperature(mesh.faces(x=0), 1), fem.Film(mesh.faces(x=1), 3, 0.5)]
    loads = [fem.Flux(mesh.faces(y=1), 2), fem.Source(1.5), fem.HeatFlow(mesh.faces(z=1), 2)]
    return Case(mesh, fem.Conductive, ("conductivity",), supports, loads)


def with_equations():
    """An inclined roller, and an equation that reaches a held node."""
    case = solid("hex8")
    held, end = case.mesh.nodes(x=0), case.mesh.nodes(x=2)
    linked = fem.Equation([(end[0], "x", 1), (held[0], "y", -2), (end[1], "z", 0.5)], 0.01)
    return case._replace(supports=[*case.supports, fem.Roller(end[2:], (1, 0, 1), 0.02), linked])


def assembly():
    mesh = stack("hex8", "hex8")
    sides = [mesh.faces(name, z=1) for name in ("lower", "upper")]
    supports = [fem.Fixed(mesh.faces(z=0)), fem.Tie(*sides), fem.Spring(mesh.faces("upper", x=0), 0.5)]
    supports.append(fem.RemoteSupport(top_of(mesh), (0.5, 0.5, 3), x=0))
    loads = [fem.Pressure(mesh.faces("upper", y=0), 0.1)]
    return Case(mesh, elastic, ("young", "poisson"), supports, loads, is_movable=False)


def image():
    labels = np.ones((3, 2, 2), int)
    labels[1, 0, 0] = labels[2, 1, 1] = labels[2, 0, 1] = 0
    mesh = fem.voxels(labels)
    options = {"preconditioner": "geometric"}
    loads = [fem.Force(mesh.faces(x=3), (0, 0, -0.1))]
    return Case(mesh, elastic, ("young", "poisson"), [fem.Fixed(mesh.faces(x=0))], loads, options, is_movable=False)


def wound():
    tensor = np.diag([3, 2, 2.5, 1, 1.2, 1])
    axes = fem.Cylindrical((0, 0.2, 1), (-1, -1, 0))

    def material(scale):
        return fem.Anisotropic(np.multiply.outer(scale, tensor), axes=axes, density=0.3, expansion=0.01)

    return solid("hex8", material=material, properties=("scale",), options={"formulation": "full"})


CASES = {
    "hex8": lambda: solid("hex8"),
    "raised tet4": lambda: solid("tet4"),
    "mixed plane stress": lambda: solid("mixed", (4, 2), material=lambda *its: fem.PlaneStress(elastic(*its), 0.3)),
    "ring": ring,
    "heat": heat,
    "equations": with_equations,
    "assembly": assembly,
    "image": image,
}
SLOW_CASES = {
    "either side of 0.45": lambda: solid("hex8", (4, 1, 1), poisson=(0.42, 0.49)),
    "one point": lambda: solid("hex8", (2, 2, 2), options={"formulation": "reduced"}),
    "wound": wound,
}
