"""Arrays with an integer for each cell become sets."""

import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import LEFT, PAIR, listed, words, written
from sample_markup import (
    CELLS,
    EXTENT,
    IMAGE,
    SHARED_POINTS,
    XYZ,
    array,
    document,
    grid,
    half,
    item,
    piece,
    topology,
    unstructured,
    xdmf,
)

pytestmark = pytest.mark.filterwarnings("error")
BY_MATERIAL = {"mat_0": [1], "mat_7": [0]}


def cell_data(*arrays, settings=""):
    return f"<CellData {settings}>{''.join(arrays)}</CellData>"


def attribute(name, values, settings='NumberType="Int"'):
    return f'<Attribute Name="{name}" Center="Cell">{item(values, settings)}</Attribute>'


MATERIALS = array("mat", [7, 0], "UInt8")
NO_REGIONS = [
    array("stress", [1, 2], "Float32"),
    array("pairs", [1, 2, 3, 4], components=2),
    array("vtkOriginalCellIds", [5, 5]),
    array("GlobalElementId", [3, 4]),
    array("serial", [8, 9]),
]
FILES = {
    "scalars.vtk": IMAGE
    + "SCALARS mat int\nLOOKUP_TABLE default\n7 0\nSCALARS v int 3\nLOOKUP_TABLE default\n1 2 3 4 5 6",
    "reals.vtk": IMAGE + "SCALARS e float 1\nLOOKUP_TABLE default\n1.#QNAN ***\nscalars mat long 1\n7.0 0.0\n",
    "bytes.vtk": IMAGE + "COLOR_SCALARS mat 1\n0.027451 0\n",
    "field.vtk": IMAGE + f"FIELD f 2\ns 1 2 double\n1 2\nmat 1 2 short\n7 0\nPOINT_DATA 12\nSCALARS n int\n{'1 ' * 12}",
    "a.vtu": unstructured(
        piece(PAIR.points, PAIR.cells, cell_data(MATERIALS, *NO_REGIONS, settings='GlobalIds="serial"'))
    ),
    "a.vti": document("ImageData", f"{EXTENT}{cell_data(MATERIALS)}</Piece>"),
    "a.xmf": xdmf(grid(CELLS, XYZ, attribute("mat", [7, 0]), attribute("stress", [1.0, 2.0], ""))),
    "image.xmf": xdmf(grid('<Topology Type="3DSMesh" Dimensions="2 2 3"/>', XYZ, attribute("mat", [[[7, 0]]]))),
    "apart.xmf": xdmf(grid(CELLS, XYZ) + grid(topology(PAIR.cells[::-1]), SHARED_POINTS, attribute("mat", [0, 7], ""))),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form(tmp_path, name):
    assert listed(fem.read_mesh(written(tmp_path / name, FILES[name])).cell_sets) == BY_MATERIAL


@pytest.mark.parametrize("name", ["a.vtk", "a.vtu", "a.xdmf"])
def test_each_dimension_has_its_own_sets_and_they_can_be_saved(tmp_path, name):
    shell = [0, 2, 11, 9]
    blocks = [
        ("line", [[2, 5]]),
        ("hexahedron", PAIR.cells[:1]),
        ("quad", [LEFT, shell]),
        ("hexahedron", PAIR.cells[1:]),
    ]
    tags = {"gmsh:physical": [np.int32(values) for values in ([1], [1], [1, 2], [-3])]}
    meshio.write(tmp_path / name, meshio.Mesh(PAIR.points, blocks, cell_data=tags))
    fem.read_mesh(tmp_path / name).save(tmp_path / "a.inp")
    mesh = fem.read_mesh(tmp_path / name)
    assert listed(mesh.cell_sets) == {"gmsh_physical_1": [0], "gmsh_physical_-3": [1]}
    assert listed(mesh.face_sets) == {"gmsh_physical_surface_1": [LEFT]}
    assert listed(mesh.node_sets) == {"gmsh_physical_curve_1": [2, 5], "gmsh_physical_surface_2": sorted(shell)}


def test_tags_of_faces_as_fenicsx_writes_them(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["tags"] = np.int32([[4]])
        file["reals"] = [[4.0]]
    stored = (
        '<Attribute Name="{0}" Center="Cell"><DataItem Dimensions="1 1" Format="HDF">{1}:/{0}</DataItem></Attribute>'
    )
    attributes = stored.format("tags", "a.h5"), stored.format("reals", "a.h5"), stored.format("other", "absent.h5")
    faces = grid(topology([LEFT], 'TopologyType="Quadrilateral" NodesPerElement="4"'), SHARED_POINTS, *attributes)
    mesh = fem.read_mesh(written(tmp_path / "a.xdmf", xdmf(grid(CELLS, XYZ) + faces)))
    assert (listed(mesh.face_sets), mesh.cell_sets) == ({"tags_surface_4": [LEFT]}, {})


def test_regions_run_through_pieces_and_leave_out_ghosts(tmp_path):
    ghosted = cell_data(array("mat", [9, 0]), array("vtkGhostType", [1, 0]))
    written(tmp_path / "0.vtu", unstructured(half(0, cell_data(array("mat", [7])))))
    written(tmp_path / "1.vtu", unstructured(piece(PAIR.points, PAIR.cells, ghosted)))
    index = document("PUnstructuredGrid", '<Piece Source="0.vtu"/><Piece Source=".\\1.vtu"/>')
    with pytest.warns(UserWarning, match="joined"):
        assert listed(fem.read_mesh(written(tmp_path / "a.pvtu", index)).cell_sets) == BY_MATERIAL


def test_numberings_and_too_many_values_give_no_sets(tmp_path):
    place = np.arange(20_002)
    values = {"place": place, "grain": place // 2, "layer": place // 10_001, "Layer": 0 * place}
    body = f'<Piece Extent="0 20002 0 1 0 1">{cell_data(*(array(*pair) for pair in values.items()))}</Piece>'
    with pytest.warns(UserWarning, match="'grain' gives no sets: it has 10,001 values") as caught:
        mesh = fem.read_mesh(written(tmp_path / "a.vti", document("ImageData", body)))
    assert (list(mesh.cell_sets), len(caught)) == (["layer_0", "layer_1", "Layer_array4_0"], 1)


def test_our_own_arrays_are_no_regions_but_one_that_is_added_is(tmp_path):
    mesh = fem.Mesh(PAIR.points, PAIR.cells, cell_sets={"steel": [1]}, cell_ids=[5, 6])
    mesh.save_fields(tmp_path / "a.vtu", {}, {"iterations": np.array([3, 3])})
    text = (tmp_path / "a.vtu").read_text(encoding="utf-8").replace("</CellData>", MATERIALS + "</CellData>")
    assert listed(fem.read_mesh(written(tmp_path / "a.vtu", text)).cell_sets) == BY_MATERIAL | {"steel": [1]}


def test_an_array_that_is_cut_short_or_not_at_hand(tmp_path):
    with pytest.raises(fem.InputError, match="cut short or damaged in mat"):
        fem.read_mesh(written(tmp_path / "a.vtk", IMAGE + "SCALARS mat int\nLOOKUP_TABLE default\n7\n"))
    absent = attribute("mat", [7, 0], 'NumberType="Int" Format="Binary"').replace(words([7, 0]), "mat.bin")
    with pytest.warns(UserWarning, match=r"'mat' gives no sets, as its data file mat\.bin is missing"):
        assert fem.read_mesh(written(tmp_path / "a.xmf", xdmf(grid(CELLS, XYZ, absent)))).cell_count == 2
