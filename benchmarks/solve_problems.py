"""The problems that whole solves are timed on. Each is clamped at x = 0."""

from functools import cache
from typing import NamedTuple

import numpy as np

import numba_fem as fem
from numba_fem.runtime import get_device
from problems import distorted
from samples import blobs, largest_body

YOUNG, POISSON = 1000.0, 0.3


class Problem(NamedTuple):
    mesh: object
    young: object = YOUNG
    poisson: float = POISSON
    stretch: float | None = None  # the x displacement of the far end, which otherwise carries a force of -1 in z

    @property
    def length(self):
        return self.mesh.bounds[1, 0]

    def solve(self, mesh=None, **options):
        """All that is timed: the material, the selections, set-up, the iterations and the copy to the host.

        The cells are the peers' ones unless the options name others.
        """
        options.setdefault("formulation", "full")
        mesh, length = mesh or self.mesh, self.length
        pulled = self.stretch is not None
        end = fem.Fixed(mesh.faces(x=length), x=self.stretch) if pulled else fem.Force(mesh.nodes(x=length), (0, 0, -1))
        return fem.solve(mesh, fem.Elastic(self.young, self.poisson), [fem.Fixed(mesh.faces(x=0)), end], **options)

    def unused_mesh(self):
        """An equal mesh that has kept no set-up."""
        mesh, box = self.mesh, self.mesh.filling.box if self.mesh.filling else self.mesh
        if not box.grid:
            return fem.Mesh(mesh.points, mesh.cells)
        if not mesh.filling:
            return fem.box(box.grid.shape, box.grid.size)
        solid = np.zeros(box.cell_count, bool)
        solid[mesh.filling.cells] = True
        return fem.voxels(solid.reshape(box.grid.shape, order="F"), box.grid.spacing)


def cube(cells=79):
    return Problem(fem.box((cells,) * 3), stretch=0.1)


def beam(cells=32):
    return Problem(fem.box((10 * cells, cells, cells), (10, 1, 1)))


def contrast(cells=60):
    density = np.clip(0.5 + 0.3 * np.random.default_rng(0).standard_normal(2 * cells**3), 0.05, 0.95)
    return Problem(fem.box((2 * cells, cells, cells), (2, 1, 1)), YOUNG * (0.001 + 0.999 * density**3))


def cantilever(cells=256):
    return Problem(fem.box((4 * cells, cells, cells), (4, 1, 1)))


def plate():
    """Cells 20 times as wide as they are thick."""
    return Problem(fem.box((256, 256, 8), (1, 1, 8 / 256 / 20)))


def rubber():
    return cube()._replace(poisson=0.49)


def porous(cells=128):
    """The largest body of a random foam that fills 30%, with struts down to one voxel."""
    return Problem(fem.voxels(largest_body(blobs(cells, 0.3)), 1 / cells))


def inclusions(cells=80):
    """Stiff grains, some of which touch at an edge or a corner, that fill 10% of a matrix 1e9 times softer."""
    return Problem(fem.box((cells,) * 3), np.where(blobs(cells, 0.1, width=2), YOUNG, 1e-9 * YOUNG).ravel("F"))


class Sheet(NamedTuple):
    """A cantilever in plane stress, five times as long as it is high. Its cells are the default ones."""

    cells: int  # along its height

    def unused_mesh(self):
        return fem.rectangle((5 * self.cells, self.cells), (5, 1))

    def solve(self, mesh, **options):
        conditions = [fem.Fixed("xmin"), fem.Force(mesh.nodes("xmax"), (0, -1))]
        return fem.solve(mesh, fem.PlaneStress(fem.Elastic(YOUNG, POISSON)), conditions, **options)


def measure_solve(measure, name, problem, rounds, warmup=1, **options):
    """Each round starts from a mesh that has kept no set-up. Gives the figure and the last result."""
    copies, last = [], []

    def new_mesh():
        last.clear()
        return (problem.unused_mesh(),)

    def solve(mesh):
        last.append(problem.solve(mesh, **options))
        assert last[0].solution.size  # asking for it copies it to the host, which counts
        copies.append(last[0].copy_seconds)

    figure = measure(name, solve, setup=new_mesh, rounds=rounds, warmup=warmup)
    (result,) = last
    figure |= {"unknowns": result.solution.size, "iterations": result.iterations}
    figure["copy_seconds"] = round(float(np.median(copies[-rounds:])), 4)
    return figure, result


def measure_on_gpu(measure, name, problem, rounds, **options):
    pool = get_device("cuda").pool
    pool.take_peak()
    before = pool.bytes_in_use()
    figure, result = measure_solve(measure, name, problem, rounds, device="cuda", **options)
    figure["peak_bytes"] = pool.take_peak() - before
    return result


@cache
def in_form(build, form, *size):
    problem = build(*size)
    if form == "voxel":
        return problem
    mesh = distorted(problem.mesh)
    if form == "general":
        return problem._replace(mesh=mesh)
    rng = np.random.default_rng(1)
    nodes, cells = rng.permutation(mesh.node_count), rng.permutation(mesh.cell_count)
    young = problem.young[cells] if np.ndim(problem.young) else problem.young
    return problem._replace(mesh=fem.Mesh(mesh.points[nodes], np.argsort(nodes)[mesh.cells[cells]]), young=young)
