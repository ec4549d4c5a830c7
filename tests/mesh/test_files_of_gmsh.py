"""Meshes that Gmsh itself saves, in each format that it has. Every node must lie where the reference cell has it."""

import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import ANY_CELL
from samples import require_gmsh

pytest.importorskip("h5py")

ORDERS = {"linear": (1, 0), "incomplete": (2, 1), "complete": (2, 0)}
SOLID_TYPES = {
    "linear": {"tet4", "pyramid5", "wedge6", "hex8"},
    "incomplete": {"tet10", "pyramid13", "wedge15", "hex20"},
    "complete": {"tet10", "pyramid14", "wedge18", "hex27"},
}
PLANE_TYPES = {"linear": {"tri3", "quad4"}, "incomplete": {"tri6", "quad8"}, "complete": {"tri6", "quad9"}}
SUFFIXES = [".msh4", ".msh2", ".vtk", ".bdf", ".med"]


def column(gmsh):
    """Three cubes: wedges, then tetrahedra and pyramids, then hexahedra."""
    occ = gmsh.model.occ
    occ.addBox(0, 0, 0, 1, 1, 1)
    (_, top), *_ = occ.extrude([(2, 6)], 0, 0, 1, [1], recombine=True)
    occ.extrude([(2, 5)], 0, 0, -1, [1], recombine=True)
    occ.synchronize()
    gmsh.model.mesh.setTransfiniteSurface(6)
    gmsh.model.mesh.setRecombine(2, 6)
    gmsh.model.addPhysicalGroup(2, [top], name="top")
    gmsh.model.addPhysicalGroup(3, [1, 2, 3], name="body")


def strip(gmsh):
    """A square of triangles, and one of quadrilaterals that is drawn clockwise, at z = 5."""
    geo = gmsh.model.geo
    for x, y in (0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (0, 1):
        geo.addPoint(x, y, 5)
    for ends in (1, 2), (2, 3), (3, 4), (4, 5), (5, 6), (6, 1), (2, 5):
        geo.addLine(*ends)
    for loop in [1, 7, 5, 6], [7, -4, -3, -2]:
        geo.addPlaneSurface([geo.addCurveLoop(loop)])
    geo.synchronize()
    gmsh.model.mesh.setTransfiniteSurface(2)
    gmsh.model.mesh.setRecombine(2, 2)
    groups = {"pin": (0, [3]), "bottom": (1, [1, -2]), "seam": (1, [-7]), "left": (2, [1]), "right": (2, [-2])}
    for name, (dimension, entities) in groups.items():
        gmsh.model.addPhysicalGroup(dimension, entities, name=name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require_gmsh()
    import gmsh

    folder = tmp_path_factory.mktemp("gmsh")
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    options = {"General.Terminal": 0, "Mesh.MeshSizeMin": 0.5, "Mesh.MeshSizeMax": 0.5}
    for model in column, strip:
        for name, (order, is_incomplete) in ORDERS.items():
            gmsh.clear()
            model(gmsh)
            options |= {"Mesh.ElementOrder": order, "Mesh.SecondOrderIncomplete": is_incomplete}
            for option, value in options.items():
                gmsh.option.setNumber(option, value)
            gmsh.model.mesh.generate(3)
            for suffix in [*SUFFIXES, ".mesh"]:
                gmsh.write(str(folder / f"{model.__name__}_{name}{suffix}"))
        gmsh.model.removePhysicalGroups(gmsh.model.getPhysicalGroups(gmsh.model.getDimension()))
        gmsh.write(str(folder / f"{model.__name__}_without_cells.msh4"))
    gmsh.finalize()
    return folder


def assert_nodes_in_place(mesh, types):
    """On straight cells, a further node is the mean of the corners that are nearest to it in the unit cell."""
    assert set(mesh.cell_types) == types
    for name in types:
        unit = ANY_CELL[name]
        x = mesh.points[mesh.cells[mesh.cell_types == name]]
        count = {"tri": 3, "qua": 4, "tet": 4, "pyr": 5, "wed": 6, "hex": 8}[name[:3]]
        for node in range(count, len(unit)):
            subsets = ([bit for bit in range(count) if bits >> bit & 1] for bits in range(1, 2**count))
            around = max((some for some in subsets if np.allclose(unit[some].mean(axis=0), unit[node])), key=len)
            assert x[:, node] == pytest.approx(x[:, around].mean(axis=1), abs=1e-5)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_solids(folder, suffix, order):
    path = folder / f"column_{order}{suffix}"
    if (suffix, order) == (".med", "complete"):
        with pytest.warns(UserWarning, match="Gmsh leaves pyramids of 14 nodes out"):
            assert_nodes_in_place(fem.read_mesh(path), SOLID_TYPES[order] - {"pyramid14"})
        return
    mesh = fem.read_mesh(path)
    assert_nodes_in_place(mesh, SOLID_TYPES[order])
    assert mesh.volume() == pytest.approx(3, rel=1e-5)
    (top,) = mesh.face_sets
    assert np.array_equal(mesh.faces(top).nodes, mesh.nodes(z=2))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".mesh"])
def test_plane_meshes(folder, suffix, order):
    mesh = fem.read_mesh(folder / f"strip_{order}{suffix}")
    assert_nodes_in_place(mesh, PLANE_TYPES[order])
    assert (mesh.dimension, mesh.volume()) == (2, pytest.approx(2, rel=1e-5))
    assert sum(len(mesh.faces(name)) for name in mesh.face_sets) == 6
    if suffix in (".msh4", ".msh2"):
        assert np.array_equal(mesh.faces("bottom").nodes, mesh.nodes(y=0))
        assert mesh.points[mesh.nodes("pin")].tolist() == [[2, 0]]
        assert np.array_equal(mesh.cell_sets["right"], np.flatnonzero(np.strings.startswith(mesh.cell_types, "quad")))
        assert set(mesh.faces("seam").cells) <= set(mesh.cell_sets["right"])  # which is on its left as it runs down


def test_cells_that_meshio_leaves_in_the_order_of_gmsh(folder):
    mesh = fem.from_meshio(meshio.read(folder / "column_complete.msh4", "gmsh")).mesh
    assert_nodes_in_place(mesh, SOLID_TYPES["complete"])


@pytest.mark.parametrize(("model", "entities"), [("column", "volumes"), ("strip", "surfaces")])
def test_a_model_whose_cells_are_in_no_group_is_refused(folder, model, entities):
    with pytest.raises(fem.InputError, match=f"its model has {entities}.*put the {entities} in a physical group"):
        fem.read_mesh(folder / f"{model}_without_cells.msh4")
