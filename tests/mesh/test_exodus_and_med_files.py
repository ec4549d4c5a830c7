import meshio
import numpy as np
import pytest

import numba_fem as fem
from numba_fem.elements.cell_types import HEX8
from sample_files import LEFT, PAIR, assert_is_the_pair, listed, written

netCDF4 = pytest.importorskip("netCDF4")
h5py = pytest.importorskip("h5py")


def exodus(path, form="NETCDF3_CLASSIC", types=("SHELL4", "hex", "HEX8"), **changes):
    arrays = {
        "eb_prop1": [5, 10, 20],
        "eb_names": np.array([b"skin", b"", b"steel\0junk"], "S12").view("S1").reshape(3, 12),
        "connect1": np.array([LEFT]) + 1,
        "connect2": PAIR.cells[:1] + 1,
        "connect3": PAIR.cells[1:] + 1,
        "node_num_map": np.arange(112, 100, -1),
        "elem_num_map": [3, 70, 50],
        "ns_prop1": [8],
        "node_ns1": [1, 12],
        "ss_prop1": [4, 6],
        "elem_ss1": [3] * 6,
        "side_ss1": np.arange(1, 7),
        "elem_ss2": [2],
        "side_ss2": [2],
        "coord": PAIR.points.T,
    }
    with netCDF4.Dataset(path, "w", format=form) as dataset:
        dataset.createDimension("num_elem", 3)
        for name, values in (arrays | changes).items():
            values = np.asarray(values)
            dimensions = [dataset.createDimension(f"{name}_{axis}", size) for axis, size in enumerate(values.shape)]
            dataset.createVariable(name, "i4" if values.dtype.kind == "i" else values.dtype, dimensions)[:] = values
        for number, kind in enumerate(types, 1):
            dataset[f"connect{number}"].elem_type = kind
    return path


@pytest.mark.parametrize(
    ("suffix", "form"), [(".g", "NETCDF3_CLASSIC"), (".e", "NETCDF3_64BIT_DATA"), (".exo", "NETCDF4")]
)
def test_exodus_blocks_sets_and_maps(tmp_path, suffix, form):
    path = exodus(tmp_path / f"a{suffix}", form)
    mesh = fem.read_mesh(path)
    assert_is_the_pair(mesh)
    assert (mesh.node_ids[0], mesh.cell_ids.tolist()) == (112, [70, 50])
    assert listed(mesh.cell_sets) == {"block_10": [0], "steel": [1]}
    assert listed(mesh.node_sets) == {"nodeset_8": [0, 11]}
    assert mesh.faces("skin").corners.tolist() == [LEFT]
    assert mesh.faces("sideset_6").cells.tolist() == [0]
    centres = mesh.points[mesh.face_sets["sideset_4"]].mean(axis=1) - [1.5, 0.5, 0.5]
    assert (2 * centres).tolist() == [[0, -1, 0], [1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, 0, -1], [0, 0, 1]]
    with pytest.raises(fem.InputError, match="cut short"):
        fem.read_mesh(written(path, path.read_bytes()[:-8]))


def test_a_side_of_a_mirrored_cell_stays_with_that_cell(tmp_path):
    path = exodus(tmp_path / "a.exo", connect2=PAIR.cells[:1, HEX8.mirror] + 1, side_ss2=[3])
    with pytest.warns(UserWarning, match="cell 70 is listed as its mirror image"):
        faces = fem.read_mesh(path).faces("sideset_6")
    assert (faces.cells.tolist(), faces.nodes.tolist()) == ([0], [1, 4, 7, 10])


def test_a_side_set_on_shells_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="'sideset_6' is left out"):
        assert "sideset_6" not in fem.read_mesh(exodus(tmp_path / "a.exo", elem_ss2=[1])).face_sets


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"types": ("PYRAMID", "HEX", "HEX")}, "type pyramid"),
        ({"connect3": np.ones((1, 16), int)}, "type hexahedron16"),
        ({"connect3": PAIR.cells + 1}, "hold 4 of its 3 elements"),
        ({"elem_ss2": [0]}, "'sideset_6' refers to an element"),
        ({"side_ss2": [0]}, "not 1 to 6"),
        ({"node_ns1": [0]}, "'nodeset_8' refers to node 0"),
        ({"coord": PAIR.points.T[:2]}, "2 coordinates"),
    ],
)
def test_exodus_refusals(tmp_path, changes, message):
    with pytest.raises(fem.InputError, match=message):
        fem.read_mesh(exodus(tmp_path / "a.exo", **changes))


def med(path, extra=()):
    blocks = [("quad", [LEFT]), ("hexahedron", PAIR.cells[:, HEX8.mirror]), *extra]
    families = [np.array([-1]), np.array([-2, -3]), *(np.array([0]) for _ in extra)]
    contents = meshio.Mesh(PAIR.points, blocks, {"point_tags": np.eye(12, dtype=int)[4]}, {"cell_tags": families})
    contents.point_tags = {1: ["pin"]}
    contents.cell_tags = {-1: ["left"], -2: ["all", "first one"], -3: ["all"]}
    meshio.write(path, contents)
    return path


@pytest.mark.filterwarnings("error")
def test_med_groups_overlap_and_its_order_is_no_fault(tmp_path):
    mesh = fem.read_mesh(med(tmp_path / "a.med"))
    assert_is_the_pair(mesh)
    assert listed(mesh.cell_sets) == {"all": [0, 1], "first one": [0]}
    assert (listed(mesh.node_sets), listed(mesh.face_sets)) == ({"pin": [4]}, {"left": [LEFT]})


def test_med_refusals(tmp_path):
    with h5py.File(med(tmp_path / "a.med"), "r+") as file:
        (step,) = file["ENS_MAA/mesh"].values()
        step.move("MAI/HE8", "MAI/POE")
    with pytest.raises(fem.InputError, match="MED type POE"):
        fem.read_mesh(tmp_path / "a.med")


def test_choosing_among_the_meshes_of_a_med_file(tmp_path):
    path = med(tmp_path / "a.med")
    other = "Träger  ".encode("cp1252")
    with h5py.File(path, "a") as file:
        file.copy("ENS_MAA/mesh", b"ENS_MAA/" + other)
        file.copy("FAS/mesh", b"FAS/" + other)
        (step,) = file["ENS_MAA"][other].values()
        step["NOE/COO"][:] *= 2
    assert_is_the_pair(fem.read_mesh(path, name="mesh"))
    doubled = fem.read_mesh(path, name="Träger")
    assert (doubled.volume(), len(doubled.cell_sets["all"])) == (pytest.approx(16), 2)
    with pytest.raises(fem.InputError, match=r"several meshes \(Träger, mesh\).*name='Träger'"):
        fem.read_mesh(path)
    with pytest.raises(fem.InputError, match="no mesh named 'beam'; its meshes: 'Träger', 'mesh'"):
        fem.read_mesh(path, name="beam")
    with pytest.raises(fem.InputError, match="a mesh in a MED file"):
        fem.read_mesh(exodus(tmp_path / "a.exo"), name="mesh")
