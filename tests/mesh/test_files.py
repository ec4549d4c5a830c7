import sys

import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import MIDDLE, PAIR, listed, written
from samples import ROOT, scrambled

WITH_SETS = [".vtu", ".msh", ".inp", ".med", ".exo"]


def saved(mesh, path):
    if path.suffix in (".xdmf", ".med", ".exo"):
        pytest.importorskip("netCDF4" if path.suffix == ".exo" else "h5py")
    mesh.save(path)
    return path


def pair_with(**extras):
    return fem.Mesh(PAIR.points, PAIR.cells, **extras)


@pytest.mark.parametrize("suffix", [*WITH_SETS, ".VTU", ".vtk", ".mesh", ".xdmf"])
def test_a_round_trip_keeps_every_bit(tmp_path, suffix):
    mesh = scrambled((3, 2, 2), keep=0.7).mapped(lambda points: points * [1, 1e-4, 1])
    back = fem.read_mesh(str(saved(mesh, tmp_path / f"my part.v2{suffix}")))
    assert np.array_equal(back.points, mesh.points)
    assert np.array_equal(back.cells, mesh.cells)


@pytest.mark.parametrize("suffix", WITH_SETS)
def test_a_round_trip_keeps_sets_and_labels(tmp_path, suffix):
    block = fem.box((3, 2, 2))
    inner = block.cells[1:2, [0, 4, 7, 3]]
    mesh = fem.Mesh(
        block.points,
        block.cells,
        node_sets={"pin é": [0, 5, 7], "<a> & b": [5, 9]},
        face_sets={**block.face_sets, "all": block.faces(), "inner": inner, "behind": inner[:, ::-1]},
        cell_sets={"Steel/1": [0, 2, 4, 5], "鋼": [0, 5, 6], "none": []},
        node_ids=1000 * np.arange(36, 0, -1),
        cell_ids=np.arange(12) * 5 % 12 + 100,
    )
    back = fem.read_mesh(saved(mesh, tmp_path / f"a{suffix}"))
    assert np.array_equal(back.node_ids, mesh.node_ids)
    assert np.array_equal(back.cell_ids, mesh.cell_ids)
    assert listed(back.node_sets) == listed(mesh.node_sets)
    block_of_all = {"block_1": list(range(12))} if suffix == ".exo" else {}
    assert listed(back.cell_sets) == {"Steel/1": [0, 2, 4, 5], "鋼": [0, 5, 6], **block_of_all}
    assert back.face_sets.keys() == mesh.face_sets.keys()
    for name in mesh.face_sets:
        assert sorted(back.faces(name).corners.tolist()) == sorted(mesh.faces(name).corners.tolist())


@pytest.mark.parametrize("suffix", WITH_SETS)
def test_the_labels_of_an_image_become_cell_sets(tmp_path, suffix):
    image = fem.voxels(np.arange(1, 71).reshape(70, 1, 1))
    back = fem.read_mesh(saved(image, tmp_path / f"a{suffix}"))
    assert listed(back.cell_sets) == {f"label_{cell + 1}": [cell] for cell in range(70)}


def test_any_line_of_text_names_a_set_in_a_vtu(tmp_path):
    name = ' "/><AppendedData>_, &amp; '
    mesh = pair_with(node_sets={name: [1]}, face_sets={name: [MIDDLE]}, cell_sets={name: [1]})
    back = fem.read_mesh(saved(mesh, tmp_path / "a.vtu"))
    assert [list(sets) for sets in (back.node_sets, back.face_sets, back.cell_sets)] == [[name]] * 3


@pytest.mark.parametrize(
    ("suffix", "extras", "message"),
    [
        (".vtu", {"node_sets": {"a\nb": [0]}}, "one line of text"),
        (".inp", {"node_sets": {"a, GENERATE": [0]}}, "cannot name a set"),
        (".inp", {"cell_sets": {"a b": [0], "AB": [1]}}, "would be one"),
        (".msh", {"cell_sets": {'a" 3': [0]}}, "cannot name a set"),
        (".med", {"cell_sets": {"é" * 41: [0]}}, "80 bytes"),
        (".exo", {"cell_sets": {"a ": [0]}}, "no space at either end"),
        (".exo", {"face_sets": {"a": [[0, 1, 2, 3]]}}, "not the side of any cell"),
        (".msh", {"cell_ids": [0, 1]}, "cell labels from 1"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, suffix, extras, message):
    with pytest.raises(fem.InputError, match=f"cannot write .*{message}"):
        saved(pair_with(**extras), tmp_path / f"a{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".msh", ".exo", ".med", ".inp"])
def test_another_program_reads_our_files(tmp_path, suffix):
    other = meshio.read(saved(PAIR, tmp_path / f"a{suffix}"))
    order = [0, 3, 2, 1, 4, 7, 6, 5] if suffix == ".med" else slice(None)
    assert np.array_equal(other.points[other.cells_dict["hexahedron"][:, order]], PAIR.points[PAIR.cells])


def test_calculix_can_cut_our_numbers_at_twenty_characters(tmp_path):
    mesh = PAIR.mapped(lambda points: points + [6.123233995736766e-17, -1.2345678901234567e-05, 1.2345678901234567e-40])
    first = saved(mesh, tmp_path / "a.inp").read_text().splitlines()[1].split(", ")[1:]
    assert np.abs(np.array([float(field[:20]) for field in first]) - mesh.points[0]).max() < 1e-17


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf"])
def test_fields_keep_their_values(tmp_path, suffix):
    path = saved(PAIR, tmp_path / f"a{suffix}")
    random = np.random.default_rng(0).random
    on_nodes = {"displacement": random((3, 12)).T, "stress": random((12, 6)), "mode_1": random(12, np.float32)}
    on_cells = {"strain": random((2, 6)), "yielded": np.array([True, False])}
    on_nodes |= {"pair": random((12, 2)), "five": random((12, 5))}
    PAIR.save_fields(path, on_nodes, on_cells)
    back = meshio.read(path)
    assert all(np.array_equal(back.point_data[name], rows) for name, rows in on_nodes.items())
    assert all(np.array_equal(back.cell_data[name][0], rows) for name, rows in on_cells.items())
    assert b"Tensor6" not in path.read_bytes()


def test_an_array_of_several_compressed_blocks(tmp_path):
    mesh = fem.box((32, 32, 64))  # its connectivity fills two blocks exactly
    assert np.array_equal(meshio.read(saved(mesh, tmp_path / "a.vtu")).cells[0].data, mesh.cells)
    assert np.array_equal(fem.read_mesh(tmp_path / "a.vtu").points, mesh.points)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"u": np.zeros(11)}, "12 rows"), ({"u": np.zeros(12, complex)}, "real"), ({"node_id": np.zeros(12)}, "kept for")],
)
def test_bad_fields(tmp_path, fields, message):
    with pytest.raises(fem.InputError, match=message):
        PAIR.save_fields(tmp_path / "a.vtu", fields, {})


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".msh", ".med", ".exo", ".xdmf"])
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, suffix):
    path = saved(PAIR, tmp_path / f"a{suffix}")
    data = path.read_bytes()
    whole = fem.read_mesh(path)
    refused = 0
    for length in np.linspace(1, len(data) - 1, 60, dtype=int):
        try:
            mesh = fem.read_mesh(written(path, data[:length]))
        except fem.InputError:
            refused += 1
        else:
            assert np.array_equal(mesh.points[mesh.cells], PAIR.points[PAIR.cells])
            assert listed(mesh.face_sets) == listed(whole.face_sets)
    assert refused


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".msh", ".med", ".exo", ".xdmf", ".bdf", ".mesh", ".meshb"])
def test_a_file_of_another_kind_is_refused(tmp_path, suffix):
    for data in b"solid part", bytes(range(256)), "<a/>".encode("utf-16"):
        with pytest.raises(fem.InputError, match=f"a{suffix}"):
            fem.read_mesh(written(tmp_path / f"a{suffix}", data))


def test_saving_over_a_file_keeps_its_permissions_and_links(tmp_path):
    written(tmp_path / "pair.vtu", "old").chmod(0o600)
    (tmp_path / "link.vtu").symlink_to("pair.vtu")
    PAIR.save(tmp_path / "link.vtu")
    assert (tmp_path / "pair.vtu").stat().st_mode & 0o777 == 0o600
    assert fem.read_mesh(tmp_path / "pair.vtu").cell_count == 2


def test_bad_paths(tmp_path):
    (tmp_path / "folder.vtu").mkdir()
    written(tmp_path / "empty.vtu", "")
    written(tmp_path / "a.txt", "x")
    (tmp_path / "loop").symlink_to("loop")
    for call, name, message in [
        (fem.read_mesh, "absent.vtu", "no such file"),
        *[(read, "loop/a.inp", "Too many levels") for read in (fem.read_mesh, fem.read_deck, fem.read_image)],
        (fem.read_deck, "empty.vtu", "is a mesh, not a deck"),
        (lambda path: PAIR.plot(path), "a.png", "to save the bare mesh"),
        (fem.read_mesh, "folder.vtu", "is a folder"),
        (fem.read_mesh, "empty.vtu", "it is empty"),
        (fem.read_mesh, "a.txt", "not a known mesh format"),
        (PAIR.save, "folder.vtu", "is a folder"),
        (PAIR.save, "absent/a.vtu", "no folder"),
        (PAIR.save, "a.stl", "suffix must be one of"),
    ]:
        with pytest.raises(fem.InputError, match=message):
            call(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.STEP", "STEP geometry"), ("a.igs", "IGES geometry"), ("a.sldprt", "Export it as STEP"), ("a.stl", "surface")],
)
def test_a_shape_points_to_the_gmsh_how_to(tmp_path, name, advice):
    title = (ROOT / "docs/gmsh.md").read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
    with pytest.raises(fem.InputError, match=f"{advice}.*{title}.*docs/gmsh.md"):
        fem.read_mesh(written(tmp_path / name, "x"))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    for call in PAIR.save, fem.read_mesh:
        with pytest.raises(fem.InputError, match=r"needs h5py.*\[io\]"):
            call(written(tmp_path / "a.med", "x"))
