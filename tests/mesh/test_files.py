import sys

import meshio
import numpy as np
import pytest

import numba_fem as fem
from samples import scrambled

CUBE = fem.box((1, 1, 1))
NODES = "".join(f"{n + 1}, {x}, {y}, {z}\n" for n, (x, y, z) in enumerate(CUBE.points))
PART = f"*Node\n{NODES}*Element, type=C3D8\n1, 1, 2, 4, 3, 5, 6, 8, 7\n"


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("suffix", [".vtu", ".VTU", ".vtk", ".msh", ".inp", ".mesh", ".xdmf", ".med", ".exo"])
def test_a_round_trip_keeps_every_bit(tmp_path, suffix):
    if suffix in (".xdmf", ".med", ".exo"):
        pytest.importorskip("netCDF4" if suffix == ".exo" else "h5py")
    mesh, path = scrambled((3, 2, 2), keep=0.7), tmp_path / f"my part.v2{suffix}"
    mesh.save(path)
    back = fem.read_mesh(str(path))
    assert np.array_equal(back.points, mesh.points)
    assert np.array_equal(back.cells, mesh.cells)


def test_named_gmsh_surfaces_survive_and_a_cell_in_two_groups_counts_once(tmp_path):
    text = (
        "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n"
        '$PhysicalNames\n3\n2 1 "left"\n3 1 "steel"\n3 2 "all"\n$EndPhysicalNames\n'
        f"$Nodes\n8\n{NODES.replace(',', '')}$EndNodes\n$Elements\n3\n1 3 2 1 1 1 3 7 5\n"
        "2 5 2 1 1 1 2 4 3 5 6 8 7\n3 5 2 2 1 1 2 4 3 5 6 8 7\n$EndElements\n"
    )
    mesh = fem.read_mesh(written(tmp_path / "cube.msh", text))
    assert mesh.cell_count == 1
    assert np.array_equal(mesh.faces("left").corners, CUBE.faces(x=0).corners)


def test_abaqus_comments_end_no_block_whatever_their_encoding(tmp_path):
    fem.box((3, 1, 1)).save(tmp_path / "bar.inp")
    lines = (tmp_path / "bar.inp").read_bytes().splitlines()
    (tmp_path / "bar.inp").write_bytes(b"\r\n** L\xe4nge\r\n\r\n".join([*lines, b"*Node Print", b"U"]))
    assert np.array_equal(fem.read_mesh(tmp_path / "bar.inp").cells, fem.box((3, 1, 1)).cells)


def test_exodus_node_sets_survive(tmp_path):
    pytest.importorskip("netCDF4")
    contents = meshio.Mesh(CUBE.points, [("hexahedron", CUBE.cells)], point_sets={"top": np.arange(4, 8)})
    meshio.write(tmp_path / "cube.exo", contents)
    assert fem.read_mesh(tmp_path / "cube.exo").nodes("top").tolist() == [4, 5, 6, 7]


def test_nastran_with_trailing_spaces(tmp_path):
    meshio.write(tmp_path / "cube.bdf", meshio.Mesh(CUBE.points, [("hexahedron", CUBE.cells)]))
    padded = (tmp_path / "cube.bdf").read_text().replace("\n", "  \n")
    assert np.array_equal(fem.read_mesh(written(tmp_path / "cube.bdf", padded)).points, CUBE.points)


def test_saving_over_a_file_keeps_its_permissions_and_links(tmp_path):
    written(tmp_path / "cube.vtu", "old").chmod(0o600)
    (tmp_path / "link.vtu").symlink_to("cube.vtu")
    CUBE.save(tmp_path / "link.vtu")
    assert (tmp_path / "cube.vtu").stat().st_mode & 0o777 == 0o600
    assert fem.read_mesh(tmp_path / "cube.vtu").cell_count == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.vtu", "", "it is empty"),
        ("a.vtu", "<VTKFile", "could not be parsed as vtu"),
        ("a.vtu", "<Piece a>\n</Piece>\n<Piece b>", "line 3 .* several pieces"),
        ("a.bdf", "BEGIN BULK\nCORD2C,1\nENDDATA", "line 2"),
        ("a.inp", PART + "*Element, type=C3D8, input=more.txt\n", "line 12"),
        ("a.inp", PART + "*INCLUDE, INPUT=more.inp\n", "line 12"),
        ("a.msh", "$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$Nodes\n1 8", "could not be parsed as gmsh"),
        ("a.step", "x", "not a known mesh format"),
        ("a.inp", f"*Node\n{NODES}*Element, type=S4\n1, 1, 2, 4, 3\n", "no 8-node hexahedra .* quad"),
        ("a.inp", PART + "*Element, type=C3D4\n2, 1, 2, 3, 5\n", "type tetra"),
        ("a.inp", PART + "*Instance, name=a, part=p\n 2., 0., 0.\n*End Instance\n", r"line 12 \(\*Instance"),
        ("a.inp", PART + "*Instance, name=a\n*End Instance\n*INSTANCE, name=b\n*End Instance\n", "line 14"),
        ("a.inp", PART + PART, r"line 12 \(\*Node\)"),
        ("a.inp", PART.replace("1, 2, 4, 3, 5, 6, 8, 7", "5, 6, 8, 7, 1, 2, 4, 3"), "cell 0 is inverted"),
    ],
)
def test_files_that_cannot_be_read_whole_are_refused_by_name(tmp_path, name, text, message):
    with pytest.raises(fem.InputError, match=f"{name}.*{message}"):
        fem.read_mesh(written(tmp_path / name, text))


def test_cells_that_meshio_would_drop_are_refused(tmp_path):
    path = tmp_path / "mixed.vtu"
    pair = fem.box((2, 1, 1))
    meshio.write(path, meshio.Mesh(pair.points, [("hexahedron", pair.cells)]), binary=False)
    path.write_text(path.read_text().replace("12\n12\n", "12\n11\n"))
    with pytest.raises(fem.InputError, match="leave out"):
        fem.read_mesh(path)


def test_bad_paths(tmp_path):
    (tmp_path / "folder.vtu").mkdir()
    for call, name, message in [
        (fem.read_mesh, "absent.vtu", "no such file"),
        (fem.read_mesh, "folder.vtu", "is a folder"),
        (CUBE.save, "folder.vtu", "is a folder"),
        (CUBE.save, "absent/cube.vtu", "no folder"),
        (CUBE.save, "cube.stl", "suffix must be one of"),
    ]:
        with pytest.raises(fem.InputError, match=message):
            call(tmp_path / name)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for call in CUBE.save, fem.read_mesh:
        with pytest.raises(fem.InputError, match=r"needs h5py.*\[io\]"):
            call(written(tmp_path / "cube.med", "x"))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, *_):
        path.write_text("half")
        raise OSError("No space left on device")

    path = written(tmp_path / "cube.vtu", "old")
    monkeypatch.setattr(meshio, "write", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        CUBE.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
