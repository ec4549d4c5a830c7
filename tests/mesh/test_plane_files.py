"""Plane meshes as other programs write them, and plane cells beside solids."""

import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import ANY_CELL, in_a_row, lines, listed, words, written

pytest.importorskip("h5py")
netCDF4 = pytest.importorskip("netCDF4")

POINTS = np.array([[x, y] for y in (0.0, 1) for x in (0.0, 1, 2)])
IN_SPACE = np.pad(POINTS, [(0, 0), (0, 1)])
QUADS = np.array([[0, 1, 4, 3], [1, 2, 5, 4]])
PLANE = fem.Mesh(POINTS, QUADS)
GRID = '<Grid><Topology Type="{}" Dimensions="{}">{}</Topology>{}</Grid>'


def item(values):
    values = np.array(values)
    kind = "Float" if values.dtype.kind == "f" else "Int"
    return f'<DataItem DataType="{kind}" Dimensions="{words(values.shape)}">{words(values)}</DataItem>'


def xdmf(*grids):
    return f"<Xdmf><Domain>{''.join(grids)}</Domain></Xdmf>"


def nastran(*cards):
    return "".join(f"GRID,{n},,{words(point, ',')}\n" for n, point in enumerate(IN_SPACE, 1)) + "\n".join(cards)


XY = f'<Geometry Type="XY">{item(POINTS)}</Geometry>'
STEPS = f'<Geometry Type="ORIGIN_DXDY">{item([0.0, 0])}{item([1.0, 1])}</Geometry>'
FILES = {
    "image.vtk": "# vtk DataFile\n\nASCII\nDATASET STRUCTURED_POINTS\nDIMENSIONS 3 2 1\nORIGIN 0 0 4\nSPACING 1 1 1\n",
    "pixel_and_polygon.vtk": "# vtk DataFile\n\nASCII\nDATASET UNSTRUCTURED_GRID\n"
    f"POINTS 6 float\n{words(IN_SPACE)}\nCELLS 2 10\n4 0 1 3 4\n4 1 2 5 4\nCELL_TYPES 2\n8 7\n",
    "listed.xmf": xdmf(GRID.format("Quadrilateral", 2, item(QUADS), XY)),
    "image.xmf": xdmf(GRID.format("2DCoRectMesh", "2 3", "", STEPS)),
    "a.mesh": f"MeshVersionFormatted 2\nDimension 2\nVertices 6\n{lines(POINTS, [0] * 6)}"
    f"Quadrilaterals 2\n{lines(QUADS + 1, [0, 0])}End\n",
    "a.bdf": nastran("CQUADR,1,1,1,2,5,4", "CQUAD4,2,1,2,3,6,5,7", "ENDDATA"),
}


@pytest.mark.parametrize("name", FILES)
def test_files_of_other_programs(tmp_path, name):
    mesh = fem.read_mesh(written(tmp_path / name, FILES[name]))
    assert np.array_equal(mesh.points, POINTS)
    assert np.array_equal(mesh.cells, QUADS)


def test_tagged_lines_of_an_xdmf_file_are_face_sets(tmp_path):
    tags = f'<Attribute Name="tag" Center="Cell">{item([7, 8])}</Attribute>'
    edges = GRID.format("PolyLine", 2, item([[5, 2], [0, 5]]), XY + tags)
    mesh = fem.read_mesh(written(tmp_path / "a.xmf", xdmf(GRID.format("Quadrilateral", 2, item(QUADS), XY), edges)))
    assert (mesh.faces("tag_curve_7").cells.tolist(), mesh.faces("tag_curve_7").sides.tolist()) == ([1], [1])
    assert listed(mesh.node_sets) == {"tag_curve_8": [0, 5]}


@pytest.mark.parametrize(
    ("kind", "points", "side"),
    [("QUAD4", POINTS, 2), ("QUAD", IN_SPACE, 2), ("SHELL4", IN_SPACE, 4), ("TRI3", POINTS, 2), ("TRI3", IN_SPACE, 4)],
)
def test_the_edges_of_exodus_shells_count_from_three(tmp_path, kind, points, side):
    cells = QUADS[:, :3] if kind == "TRI3" else QUADS
    arrays = {"coord": points.T, "connect1": cells + 1, "elem_ss1": [2], "side_ss1": [side]}
    with netCDF4.Dataset(tmp_path / "a.exo", "w", format="NETCDF3_CLASSIC") as dataset:
        dataset.createDimension("num_elem", 2)
        for name, values in arrays.items():
            dimensions = [dataset.createDimension(f"{name}_{axis}", n) for axis, n in enumerate(np.shape(values))]
            dataset.createVariable(name, "f8" if name == "coord" else "i4", dimensions)[:] = values
        dataset["connect1"].elem_type = kind
    assert fem.read_mesh(tmp_path / "a.exo").faces("sideset_1").nodes.tolist() == [2, 5]


@pytest.mark.parametrize(
    ("card", "message"),
    [("CQUADX,2,1,2,3,6,5", "'CQUADX', which is not supported"), ("CTRIA6,2,1,2,6,4,3", "1 of its 3 midside nodes")],
)
def test_a_plane_nastran_file_is_not_thinned_out(tmp_path, card, message):
    with pytest.raises(fem.InputError, match=message):
        fem.read_mesh(written(tmp_path / "a.bdf", nastran("CQUAD4,1,1,1,2,5,4", card, "ENDDATA")))


def test_a_node_off_the_plane_gives_a_warning():
    with pytest.warns(UserWarning, match="node 6 is off that plane.*volume cells are missing"):
        assert fem.from_meshio(meshio.Mesh([*IN_SPACE, [0, 0, 1]], [("quad", QUADS)])).mesh.dimension == 2


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf"])
def test_a_viewer_gets_points_and_vectors_with_three_columns(tmp_path, suffix):
    PLANE.save_fields(tmp_path / f"a{suffix}", {"u": 2 * POINTS}, {"flux": POINTS[1:3]})
    other = meshio.read(tmp_path / f"a{suffix}")
    assert np.array_equal(other.points, IN_SPACE)
    assert np.array_equal(other.point_data["u"], 2 * IN_SPACE)
    assert np.array_equal(other.cell_data["flux"][0], IN_SPACE[1:3])


def in_space(names):
    shapes = [np.pad(ANY_CELL[name], [(0, 0), (0, 3 - ANY_CELL[name].shape[1])]) + 3 for name in names]
    points, cells = in_a_row(shapes)
    by_type = {name: [nodes] for name, nodes in zip(names, cells, strict=True)}
    every = fem.Mesh(points, by_type).faces()
    sets = {"face_sets": {"first": every[every.sides == 0]}, "cell_sets": {"ends": [0, len(names) - 1]}}
    return fem.Mesh(points, by_type, cell_ids=np.arange(len(names)) + 5, **sets)


@pytest.mark.parametrize("names", [["quad4", "tet4", "tri6", "pyramid14"], ["hex8", "quad8"], ["tri3", "quad4"]])
def test_a_vtu_keeps_plane_cells_in_space(tmp_path, names):
    mesh = in_space(names)
    mesh.save(tmp_path / "a.vtu")
    back = fem.read_mesh(tmp_path / "a.vtu")
    for member in "points", "cells", "cell_types", "cell_ids":
        assert np.array_equal(getattr(back, member), getattr(mesh, member))
    assert (listed(back.face_sets), listed(back.cell_sets)) == (listed(mesh.face_sets), listed(mesh.cell_sets))


def test_no_other_format_loses_plane_cells_beside_solids_silently(tmp_path):
    mesh = in_space(["hex8", "quad4"])
    for suffix in ".msh", ".med", ".exo", ".mesh":
        with pytest.raises(fem.InputError, match=r"plane cells beside solids.*save as \.vtu"):
            mesh.save(tmp_path / f"a{suffix}")
    with pytest.warns(UserWarning, match="read_mesh leaves them out"):
        mesh.save(tmp_path / "a.vtk")
