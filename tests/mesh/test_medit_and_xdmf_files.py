import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import LEFT, PAIR, assert_is_the_pair, lines, listed, words, written
from sample_markup import CELLS, SHARED_POINTS, XYZ, geometry, grid, item, topology, xdmf

MEDIT = (
    f"# by hand\nMeshVersionFormatted 1\nDimension\n3\nVertices 12\n{lines(PAIR.points, [4] + [0] * 11)}"
    f"Corners\n1\n1\nQuadrilaterals\n1\n{words(np.add(LEFT, 1))} 3\nHexahedra\n2\n{lines(PAIR.cells + 1, [3, 0])}End\n"
)


def test_medit_references_become_sets(tmp_path):
    references = {"medit:ref": [np.array([3]), np.array([3, 0])]}
    blocks = [("quad", [LEFT]), ("hexahedron", PAIR.cells)]
    contents = meshio.Mesh(PAIR.points, blocks, {"medit:ref": np.array([4] + [0] * 11)}, references)
    meshio.write(tmp_path / "a.meshb", contents)
    for mesh in map(fem.read_mesh, [written(tmp_path / "a.mesh", MEDIT), tmp_path / "a.meshb"]):
        assert_is_the_pair(mesh)
        sets = [listed(each) for each in (mesh.node_sets, mesh.face_sets, mesh.cell_sets)]
        assert sets == [{"vertex_ref_4": [0]}, {"ref_3": [LEFT]}, {"ref_3": [0]}]


SHARED_MESH = """<xi:include xpointer='xpointer(//Grid[@Name="mesh"]/*[self::Topology or self::Geometry])'/>"""
REFERENCE = '<Geometry><DataItem Reference="XML">/Xdmf/Domain/DataItem[@Name="p"]</DataItem></Geometry>'
BINARY = '<Geometry><DataItem Format="Binary" Endian="Big" Precision="8" Seek="3" Dimensions="36">p.bin</DataItem>'
STEPS = grid(CELLS, XYZ) + grid(CELLS, geometry("XYZ", 2 * PAIR.points))
GRIDS = {
    "axes apart": grid(topology(PAIR.cells + 1, 'Type="hexahedron" BaseOffset="1"'), geometry("X_Y_Z", *PAIR.points.T)),
    "mixed": grid(topology([9, *PAIR.cells[0], 2, 2, 0, 1, 5, *LEFT, 9, *PAIR.cells[1]], 'Type="Mixed"'), XYZ),
    "reference": item(PAIR.points, 'Name="p"') + grid(CELLS, REFERENCE),
    "binary": grid(CELLS, BINARY, "</Geometry>"),
    "time steps": f'<Grid GridType="Collection" CollectionType="Temporal">{STEPS}</Grid>',
    "fields": grid(CELLS, XYZ) + grid(SHARED_MESH) + grid(topology([LEFT], 'Type="Quadrilateral"'), SHARED_POINTS),
    "blocks": grid(topology(PAIR.cells[:1]), XYZ) + grid(topology(PAIR.cells[1:]), SHARED_POINTS),
    "curvilinear": grid('<Topology Type="3DSMesh" Dimensions="2 2 3"/>', XYZ),
    "rectilinear": grid(
        '<Topology Type="3DRectMesh" Dimensions="2 2 3"/>', geometry("VXVYVZ", [0, 1, 2], [0, 1], [0, 1])
    ),
}


@pytest.mark.parametrize("name", GRIDS)
def test_xdmf_forms(tmp_path, name):
    written(tmp_path / "p.bin", b"abc" + PAIR.points.astype(">f8").tobytes())
    assert_is_the_pair(fem.read_mesh(written(tmp_path / "a.xmf", xdmf(GRIDS[name]))))


def test_an_xdmf_image_lists_z_first(tmp_path):
    text = grid('<Topology Type="3DCoRectMesh" Dimensions="2 2 3"/>', geometry("ORIGIN_DXDYDZ", [7, 6, 5], [3, 2, 1]))
    assert fem.read_mesh(written(tmp_path / "a.xmf", xdmf(text))).bounds.tolist() == [[5, 6, 7], [7, 8, 10]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mesh", MEDIT.replace("End", "PyramidsP3\n1\n"), "PyramidsP3"),
        ("a.mesh", MEDIT.replace("End", "TetrahedraP2Ordering\n1\n2 0 0 0\n"), "TetrahedraP2Ordering, which cannot"),
        ("a.mesh", MEDIT.replace("End", "HexahedraQ3\n1\n"), "HexahedraQ3"),
        ("a.mesh", MEDIT.replace("Hexahedra\n2", "Hexahedra\n1"), "a count is wrong"),
        ("a.mesh", MEDIT[:-10], "cut short"),
        ("a.mesh", "MFEM mesh v1.0\n", "MFEM"),
        ("a.xmf", xdmf(grid(CELLS, XYZ) + grid(topology([[0, 1, 4, 3, 6]], 'Type="Hex_64"'), XYZ)), "hex_64"),
        ("a.xmf", xdmf(grid(topology(PAIR.cells, 'Type="Hexahedron" NumberOfElements="3"'), XYZ)), "3 are declared"),
        ("a.xmf", xdmf(grid(CELLS, XYZ.replace("<DataItem", '<DataItem ItemType="HyperSlab"'))), "hyperslab"),
        ("a.xmf", xdmf(GRIDS["binary"]), "p.bin is missing"),
        ("a.xmf", xdmf(grid(CELLS, XYZ) + '<xi:include href="b.xmf"/>'), "includes b.xmf"),
        ("a.xmf", xdmf('<Grid Reference="/Xdmf/Domain/Grid"/>'), "circle"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_refusals(tmp_path, name, text, message):
    with pytest.raises(fem.InputError, match=f"{name}: .*{message}"):
        fem.read_mesh(written(tmp_path / name, text))


def test_xdmf_replaces_only_the_arrays_that_are_its_own(tmp_path):
    (tmp_path / "p_q.h5").write_text("mine")
    names = "p_q.xdmf", "p_q.xmf", "p:q.xdmf", " p&q.xdmf"
    for first in 1, 5:
        for size, name in enumerate(names, first):
            fem.box((1, 1, 1), (size, 1, 1)).save(tmp_path / name)
    assert [fem.read_mesh(tmp_path / name).volume() for name in names] == pytest.approx([5, 6, 7, 8])
    assert (tmp_path / "p_q.h5").read_text() == "mine"
    assert len(list(tmp_path.glob("*.h5"))) == 5
