"""Every reader refuses what is past its limit, without first allocating or reading it."""

import base64
import json
import os
import struct
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import numba_fem as fem
import numba_nn as nn
from checkpoints import write_checkpoint
from numba_fem.analysis.design import files as design_files
from numba_fem.runtime import replay
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.files import limits
from numba_fem.runtime.replay.cuda_modules import Module
from numba_nn.tensor_file import mapped_tensors
from sample_files import PAIR, assert_is_the_pair, lines, words, written

TRILLION = 10**12
load_mlp, load_gpt2 = (partial(model.load, device="cpu") for model in (nn.MLP, nn.GPT2))
PAIR_CARDS = (
    f"*NODE, NSET=ALL\n{lines(range(1, 13), PAIR.points, separator=',')}"
    f"*ELEMENT, TYPE=C3D8\n{lines([1, 2], PAIR.cells + 1, separator=',')}"
)


@pytest.fixture(autouse=True, scope="module")
def imports_are_done():
    """They would count as the reader's memory."""
    for module in "h5py", "meshio", "netCDF4", "onnx.numpy_helper", "safetensors", "tifffile", "tokenizers":
        pytest.importorskip(module)


@contextmanager
def refused(message, most_bytes=2 << 20):
    tracemalloc.start()
    try:
        with pytest.raises(fem.InputError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


def with_a_hole(path, start, size=TRILLION):
    os.truncate(written(path, start), size)
    return path


@pytest.mark.parametrize(
    ("read", "name", "start"),
    [
        *(
            (fem.read_mesh, f"a.{suffix}", "x")
            for suffix in ("msh", "inp", "bdf", "vtk", "vtu", "mesh", "meshb", "xmf")
        ),
        *((fem.read_mesh, "a.exo", start) for start in ("CDF\2", "CDF\5")),
        (fem.read_deck, "a.inp", "x"),
        *((design_files.read, f"a.{suffix}", "x") for suffix in ("npz", "npy", "vtu", "vtk")),
        *((load_mlp, f"a.{suffix}", "x") for suffix in ("safetensors", "npz", "onnx", "json")),
        (replay, "manifest.txt", "x"),
        (Module, "a.ptx", "x"),
    ],
)
def test_a_terabyte(tmp_path, read, name, start):
    with refused("the limit is|is longer than", 5 << 20):
        read(with_a_hole(tmp_path / name, start))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "vocab.json", "merges.txt", "tokenizer.json"])
def test_a_terabyte_in_a_checkpoint(tmp_path, name):
    with_a_hole(write_checkpoint(tmp_path) / name, "x")
    with refused(f"{name}: .* the limit is"):
        load_gpt2(tmp_path)


def test_a_file_that_would_not_fit_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(CPU, "memory", lambda: (10**9, 10**9))
    with refused("not enough memory"):
        fem.read_mesh(with_a_hole(tmp_path / "a.msh", "x", 10**9))


def test_a_stream_without_an_end(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_PIPED", 1 << 20)
    (tmp_path / "a.json").symlink_to("/dev/zero")
    with refused("goes on beyond the limit"):
        load_mlp(tmp_path / "a.json")


def vtu(cells, types, kind="UnstructuredGrid"):
    array = f'<DataArray type="UInt8" Name="types" format="binary">{base64.b64encode(types).decode()}</DataArray>'
    piece = f'<Piece NumberOfPoints="8" NumberOfCells="{cells}" Extent="0 9999 0 9999 0 9999"><Cells>{array}</Cells>'
    return f'<VTKFile type="{kind}" compressor="vtkZLibDataCompressor"><{kind}>{piece}</Piece></{kind}></VTKFile>'


def xdmf(body):
    return f"<Xdmf><Domain>{body}</Domain></Xdmf>"


ZEROS = zlib.compress(bytes(1 << 23))
LEGACY = "# vtk DataFile Version 3.0\n\nASCII\nDATASET "
HEXAHEDRA = f'<Topology Type="Hexahedron"><DataItem>{words(PAIR.cells)}</DataItem></Topology>'
BINARY_ITEM = f'<DataItem Format="Binary" Dimensions="{TRILLION}">a.xmf</DataItem>'
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
CLAIMS = [
    ("msh", f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{TRILLION}\n1 0 0 0\n$EndNodes\n", "cut short"),
    ("msh", f"$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$Entities\n{TRILLION} 0 0 0\n$EndEntities\n", "cut short"),
    ("msh", b"$MeshFormat\n4.1 1 8\n\1\0\0\0\n$EndMeshFormat\n$Nodes\n" + struct.pack("<Q", TRILLION) * 9, "cut short"),
    ("msh", f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{'1' * 200_000}x\n$EndNodes\n", "not a number"),
    ("mesh", f"MeshVersionFormatted 2\nVertices {TRILLION}\n0 0 0 0", "cut short"),
    ("meshb", struct.pack("<3i2q", 1, 4, 4, 0, TRILLION), "cut short"),
    ("vtk", f"{LEGACY}UNSTRUCTURED_GRID\nPOINTS {TRILLION} float\n0 0 0", "cut short"),
    ("vtk", f"{LEGACY}STRUCTURED_POINTS\nDIMENSIONS 10000 10000 10000\nSPACING 1 1 1\n", "too many"),
    ("vtu", vtu(TRILLION, b""), "too many"),
    ("vtu", vtu(1, struct.pack("<4I", 1, 1 << 30, 1, len(ZEROS)) + ZEROS), "2 values where 1 are declared"),
    ("vtu", "<a>" * 3000 + "</a>" * 3000, "not a VTK file"),
    ("vti", vtu(1, b"", "ImageData"), "too many"),
    ("xmf", xdmf('<Grid GridType="Tree">' * 3000 + "</Grid>" * 3000), "more than 16 deep"),
    ("xmf", xdmf('<Grid><Topology Type="3DCoRectMesh" Dimensions="9999 9999 9999"/><Geometry/></Grid>'), "too many"),
    ("xmf", xdmf(f"<Grid>{HEXAHEDRA}<Geometry>{BINARY_ITEM}</Geometry></Grid>"), "cut short"),
    ("inp", f"{PAIR_CARDS}*NSET, NSET=A, GENERATE\n1, 2000000000\n", "highest node label is 12"),
    ("inp", "*INCLUDE, INPUT=a.inp\n", "includes itself"),
    ("bdf", "INCLUDE 'a.bdf'\n", "includes itself"),
]


@pytest.mark.parametrize(("suffix", "content", "message"), CLAIMS, ids=[claim[0] for claim in CLAIMS])
def test_a_small_mesh_file_that_claims_too_much(tmp_path, suffix, content, message):
    with refused(message):
        fem.read_mesh(written(tmp_path / f"a.{suffix}", content))


def test_a_design_that_claims_too_much(tmp_path):
    image = f"{LEGACY}STRUCTURED_POINTS\nDIMENSIONS 10000 10000 10000\nSPACING 1 1 1\n"
    for name, content in ("a.vtk", image), ("a.vtu", vtu(TRILLION, b"")):
        with refused("too many"):
            design_files.read(written(tmp_path / name, content))


def test_xml_entities_that_multiply(tmp_path):
    text = f'<!DOCTYPE Xdmf [<!ENTITY e0 "{"a" * 999}">{LAUGHS}]>{xdmf("&e12;")}'
    with refused("amplification", 100 << 20):
        fem.read_mesh(written(tmp_path / "a.xmf", text))


def test_xdmf_grids_that_multiply_are_read_once(tmp_path):
    grids = f'<Grid Name="0">{HEXAHEDRA}<Geometry><DataItem>{words(PAIR.points)}</DataItem></Geometry></Grid>'
    for level in range(15):
        references = f"<Grid Reference=\"//Grid[@Name='{level}']\"/>" * 10
        grids += f'<Grid Name="{level + 1}" GridType="Tree">{references}</Grid>'
    assert_is_the_pair(fem.read_mesh(written(tmp_path / "a.xmf", xdmf(grids))))


@pytest.mark.parametrize(("suffix", "array"), [(".med", "COO"), (".xdmf", "data0"), (".exo", "coordx")])
def test_an_hdf5_array_that_is_only_declared(tmp_path, suffix, array):
    import h5py

    path, names = tmp_path / f"a{suffix}", []
    PAIR.save(path) if suffix != ".exo" else h5py.File(path, "w").close()
    with h5py.File(tmp_path / "a.h5" if suffix == ".xdmf" else path, "r+") as file:
        file.visit(names.append)
        name = next((name for name in names if name.endswith(array)), array)
        file.pop(name, None)
        file.create_dataset(name, (TRILLION,), "f8", chunks=(1024,))
    with refused(f"{array} has 8,000,000,000,000 bytes"):
        fem.read_mesh(path)


@pytest.mark.parametrize(("suffix", "include"), [("inp", "*INCLUDE, INPUT={}.inp\n"), ("bdf", "INCLUDE '{}.bdf'\n")])
@pytest.mark.parametrize(("depth", "each"), [(40, 1), (12, 10)])
def test_included_files_that_multiply(tmp_path, monkeypatch, suffix, include, depth, each):
    monkeypatch.setattr(limits, "MOST_INCLUDES", 100)
    for level in range(depth + 1):
        written(tmp_path / f"{level}.{suffix}", include.format(level + 1) * each * (level < depth))
    with refused("too many included files"):
        fem.read_mesh(tmp_path / f"0.{suffix}")


def test_sets_that_multiply(tmp_path):
    doubled = PAIR_CARDS + "*NSET, NSET=ALL\nALL\n" * 14
    with refused(r"line 45: \*NSET names more than 10,001,200 nodes", 20 << 20):
        fem.read_mesh(written(tmp_path / "a.inp", f"{doubled}*NSET, NSET=A\n{'ALL,' * 1000}\n"))
    with refused("repeats its members", 100 << 20):
        fem.read_mesh(written(tmp_path / "a.inp", doubled + "".join(f"*NSET, NSET=A{n}\nALL\n" for n in range(1000))))


def test_instances_that_multiply(tmp_path):
    instances = "".join(f"*INSTANCE, NAME=I{number}, PART=P\n*END INSTANCE\n" for number in range(2000))
    text = "*PART, NAME=P\n*NODE\n" + "1\n" * 300_000 + f"*END PART\n{instances}"
    with refused("copy more than 500,000,000 lines", 50 << 20):
        fem.read_mesh(written(tmp_path / "a.inp", text))


def test_a_long_chain_of_nastran_systems(tmp_path):
    systems = "".join(f"CORD2R,{n + 1},{n},1.,0.,0.,1.,0.,1.\n,2.,0.,0.\n" for n in range(1100))
    grids = "".join(f"GRID,{n},1100,{x - 1100},{y},{z}\n" for n, (x, y, z) in enumerate(PAIR.points.tolist(), 1))
    cells = lines(["CHEXA"] * 2, [1, 2], [1, 1], PAIR.cells + 1, separator=",")
    assert_is_the_pair(fem.read_mesh(written(tmp_path / "a.bdf", f"BEGIN BULK\n{systems}{grids}{cells}ENDDATA\n")))


def npy_header(shape):
    text = repr({"descr": "|u1", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text


def test_images_that_claim_too_much(tmp_path):
    import tifffile

    header = npy_header((10**4,) * 3)
    with refused("cut short"):
        fem.read_image(written(tmp_path / "a.npy", header))
    with refused("the limit is"):
        fem.read_image(with_a_hole(tmp_path / "a.npy", header, 2 * TRILLION))
    tifffile.imwrite(tmp_path / "a.tif", shape=(10**6, 10**6), dtype="u1", bigtiff=True)
    with refused("the limit is"):
        fem.read_image(tmp_path / "a.tif")


def test_a_folder_of_slices_is_refused_after_the_first(tmp_path, monkeypatch):
    import tifffile

    monkeypatch.setattr(CPU, "memory", lambda: (1 << 24, 1 << 24))
    for number in range(40):
        tifffile.imwrite(tmp_path / f"{number}.tif", shape=(512, 512), dtype="u1")
    with refused("not enough memory"):
        fem.read_image(tmp_path)


@pytest.mark.parametrize("read", [load_mlp, design_files.read])
def test_an_archive_that_unpacks_to_too_much(tmp_path, read):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("0.weight.npy", npy_header((10**6, 10**6)))
        archive.getinfo("0.weight.npy").file_size = TRILLION
    with refused("its content .* the limit is"):
        read(tmp_path / "a.npz")


def test_deep_json(tmp_path):
    for read in load_mlp, lambda path: load_gpt2(path.parent):
        with refused("JSON"):
            read(written(tmp_path / "config.json", '{"a":' * 100_000))


def test_more_orders_of_layers_than_can_be_tried(tmp_path):
    names = (str(number).translate(dict(zip(range(48, 58), "ghijklmnop", strict=True))) for number in range(300))
    np.savez(tmp_path / "a.npz", **{f"{name}.weight": np.ones((1, 1)) for name in names})
    with refused("list those to run", 50 << 20):
        load_mlp(tmp_path / "a.npz")


def test_onnx_constants_that_multiply(tmp_path):
    from onnx import TensorProto, helper, numpy_helper

    def graph_of(nodes, constant):
        ends = ([helper.make_tensor_value_info(name, 1, None)] for name in "xy")
        model = helper.make_model(helper.make_graph(nodes, "mlp", *ends, [constant]))
        return written(tmp_path / "a.onnx", model.SerializeToString())

    nodes = [helper.make_node("Concat", [f"c{n}"] * 2, [f"c{n + 1}"], axis=0) for n in range(60)]
    nodes.append(helper.make_node("MatMul", ["x", "c60"], ["y"]))
    with refused("more than 100 times over", 10 << 20):
        load_mlp(graph_of(nodes, numpy_helper.from_array(np.ones(1, "f4"), "c0")))
    outside = TensorProto(name="w", data_type=1, dims=[1, 1], data_location=TensorProto.EXTERNAL)
    outside.external_data.add(key="location", value=with_a_hole(tmp_path / "a.data", "x").name)
    with refused("its external data has"):
        load_mlp(graph_of([], outside))


def tensor(dtype="F32", shape=(2,), end=8):
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [0, end]})


@pytest.mark.parametrize("read", [load_mlp, mapped_tensors])
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (f'"a": {tensor()}, "a": {tensor("I32")}', "the key 'a' twice"),
        (f'"__metadata__": {{"format": "pt", "format": "np"}}, "a": {tensor()}', "the key 'format' twice"),
        ('"a": ["F32", [2], [0, 8]]', "by an object"),
        (f'"a": {tensor({"F32": None})}', "by an object"),
        (f'"a": {tensor(shape=[2] + [1] * 64)}', "no array can have"),
        (f'"a": {tensor(shape=[0, 2**62], end=0)}, "b": {tensor()}', "no array can have"),
        (f'"a": {tensor(shape=["ab", TRILLION])}', "not a valid safetensors file"),
        (f'"a": {tensor(shape=[TRILLION], end=4 * TRILLION)}', "cut short in tensor a"),
    ],
    ids=range(8),
)
def test_what_the_safetensors_format_forbids(tmp_path, read, entries, message):
    header = f"{{{entries}}}".encode()
    with refused(message):
        read(written(tmp_path / "a.safetensors", struct.pack("<Q", len(header)) + header + bytes(8)))
