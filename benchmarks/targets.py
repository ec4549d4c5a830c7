"""Each figure's peer and target, by suite. The suite "gpu_solves" is test_gpu_solves.py.

A figure that is not named here gets a row with its time alone.
"""

from typing import NamedTuple


class Row(NamedTuple):
    figure: str
    peer: str = ""
    least: float | None = None  # the peer's cost over ours
    most: float | None = None  # our cost or, with a peer, our cost over the peer's
    of: str = "time"  # which cost: a key of comparison.QUANTITIES


COPY = "device copy"
IN_SEQUENCE, BOTH_WAYS = "pinned upload, kernel and download in sequence", "pinned copies both ways at once"
CEILINGS = COPY, BOTH_WAYS  # peers that do no work but move the bytes

WIDE, NARROW, SMALL = (365, 512, 512, 512, 22), (64, 64, 64, 64, 16), (32, 64, 64, 1)
PEERED_SOLVES = "cube", "beam", "contrast"
THIN_PARTS = "enclosure", "frame", "spring"
PARTS = *THIN_PARTS, "housing"
CPU_PROMPTS = 16, 128, 1024
GGUF_FORMS = {"F16": "bfloat16", "Q8_0": "int8", "Q4_1": "int4"}  # llama.cpp's, and ours of the nearest size
ROW_WIDTHS = {
    "residual": [768],
    "gelu": [3072],
    "layer_norm": [768, 5001, 16384, 50257],
    "softmax": [1023, 1024, 5001, 50257, 200001],
}
_GROWTHS = {
    "Gmsh 4.1": ["binary", "text in long lines and many blocks"],
    "Gmsh 2.2": ["binary", "text"],
    "Gmsh": ["sets"],
    **dict.fromkeys([".inp", "MED"], ("", "sets")),
    "Exodus": ["", "blocks and sets"],
    "Nastran": ["", "coordinate systems"],
    **dict.fromkeys([".vtk", "Medit"], ("binary", "text")),
    ".vtu": ["compressed", "text", "sets"],
    ".pvti": ["pieces"],
    "XDMF": ["", "pieces", "blocks", "times"],
    "deck": [
        *("materials", "surfaces", "supports", "loads", "equations", "transforms"),
        *("steps", "frequency steps", "included files", "instances"),
    ],
    "TIFF": ["stack", "pages", "slices"],
    "design": [".npz", ".vtu", ".vtk"],
    **{f"MLP, {suffix}": ["width", "layers"] for suffix in (".safetensors", ".npz", ".onnx", ".json")},
    "GPT-2": ["layers", "vocabulary"],
    **dict.fromkeys(["tokenizer", ".npy image", "manifest", "PTX module"], ("",)),
}
READERS = [f"{reader}, {form}" if form else reader for reader, forms in _GROWTHS.items() for form in forms]

# (widths, dtype, batch): the least ratios to eager PyTorch, and to PyTorch in a graph
GPU_NETWORKS = {
    **{(WIDE, "float32", batch): (5, 1.3) for batch in (1, 64, 256)},
    (WIDE, "float32", 2**16): (0.8, None),
    (WIDE, "float16", 2**16): (1, None),
    (NARROW, "float16", 2**20): (4, None),
    (NARROW, "float32", 2**20): (None, None),
    (NARROW, "float32", 1): (None, None),
}
GPU_LAYERS = {("float32", 1): 1, ("float32", 2**16): None, ("float16", 2**16): 0.9}  # the least ratios to PyTorch

# (widths, batch): the least ratio to NumPy
CPU_NETWORKS = {
    (WIDE, 1): 1.5,
    **{(WIDE, batch): None for batch in (4, 16, 64)},
    (WIDE, 256): 1,
    **{(SMALL, batch): None for batch in (1, 2**16)},
}


def case(widths, dtype, batch):
    return f"{'-'.join(map(str, widths))}, {dtype}, batch {batch:,}"


def on_ranks(work, ranks):
    return f"{work}: {ranks} rank{'s' * (ranks > 1)}"


def _versus(work, ours, peer, least=None, **more):
    return Row(f"{work}: {ours}", f"{work}: {peer}", least, **more)


def _over_one_rank(work, ranks, least=None, **more):
    return Row(on_ranks(work, ranks), on_ranks(work, 1), least, **more)


def _solve(name, form):
    figure, is_voxel = f"{name}, {form}", form == "voxel"
    peer = f"{name}, {'voxel' if is_voxel else 'general'}: torch-fem"
    yield Row(figure, peer, 10 if is_voxel else 3)
    yield Row(figure, peer, 20 if is_voxel else 3, of="memory")
    yield Row(figure, most=50 if name == "contrast" else 20 if is_voxel else 35, of="iterations")
    yield Row(figure, f"{figure}: the small one", most=1.5, of="iterations")


def _distributed_solve(work, least_by_ranks):
    for ranks, least in least_by_ranks.items():
        yield _over_one_rank(work, ranks, least)
        if ranks == 4:
            yield _over_one_rank(work, ranks, most=1.3, of="iterations")


_DEMO = [Row("demo, first run", most=60), Row("demo, from the cache", most=4)]
_NEW_ENERGY = Row("a new energy, compiling alone", most=5)
_COMPILING = [Row("README's example, compiling alone", of=of) for of in ("time", "kernels")]

SUITES = {
    "gpu_operators": [
        *(
            Row(f"{ours}, {dtype}", f"cuSPARSE CSR, {dtype}", least)
            for ours, targets in {
                "general matrix_free": (6, 7),
                "shuffled matrix_free": (4, 4),
                "turned matrix_free": (None, None),
                "voxel matrix_free": (16, 18),
                "stored K @ x": (1.35, None),
            }.items()
            for dtype, least in zip(("float64", "float32"), targets, strict=True)
        ),
        *(_versus(f"{mesh}, float64", "matrix_free", "cuSPARSE CSR") for mesh in ("tet10 bracket", "hex20 beam")),
        *(
            _versus(
                f"8 columns, {name}", f"{order} order", "8 products", None if name == "voxel" or order == "F" else 1.5
            )
            for name in ("general", "tet10 bracket", "stored", "voxel")
            for order in "CF"
        ),
        Row("assemble_matvec, 128^3", "voxel matrix_free, float32", most=1.2),
        Row("assemble_matvec, 4^3", "matrix_free @ x, 4^3", most=1.2),
        Row("assemble, pattern included", most=0.060),
        Row("assemble, values alone", most=0.015),
        *(
            Row(f"host cost of apply, {arrays}", most=12e-6)
            for arrays in [
                *(f"same arrays, general, {library}" for library in ("CuPy", "PyTorch", "Numba")),
                "same arrays, voxel, CuPy",
                "new arrays, general, CuPy",
                "new arrays, voxel, CuPy",
            ]
        ),
    ],
    "gpu_solves": [
        *(row for name in PEERED_SOLVES for form in ("voxel", "general", "shuffled") for row in _solve(name, form)),
        Row("sheet", most=0.25),
        *(
            row
            for name, most in {"plate": 60, "porous": 80, "inclusions": 500}.items()
            for row in (Row(name), Row(name, most=most, of="iterations"))
        ),
    ],
    "gpu_parts": [
        *(_versus(name, "solve", "cuDSS", 10) for name in PARTS),
        *(Row(f"{name}: solve", most=100, of="iterations") for name in THIN_PARTS),
        *(
            row
            for name, most in {**{f"{name} at scale 1.7": 120 for name in THIN_PARTS}, "rubber housing": 150}.items()
            for row in (Row(name), Row(name, most=most, of="iterations"))
        ),
    ],
    "gpu_large_solves": [
        Row("cantilever"),
        Row("cantilever", most=2, of="time without the copy"),
        Row("cantilever", most=78, of="memory per unknown"),
        Row("largest cantilever", most=10),
    ],
    "gpu_models": [
        Row("tet10 bracket", "tet10 bracket: torch-fem", 3),
        Row("tet10 bracket", most=2),
        Row("tet10 bracket", most=80, of="iterations"),
        Row("ten modes, general", most=5),
        Row("K x, general, float64, incompatible", most=0.6e-3),
        *(
            Row(f"cube at nu = 0.3, {form}, auto", f"cube at nu = 0.3, {form}, full", most=1.25)
            for form in ("voxel", "general")
        ),
        Row("tet10 bracket deck, first run", most=9),
        Row("tet10 bracket deck, from the cache", most=2.5),
        Row("README's example, first run", most=6),
        *_COMPILING,
        *_DEMO,
    ],
    "gpu_probes": [
        Row("stress, first call", most=1),
        Row("in the box around it, first call", most=1),
        *map(Row, ["von Mises, again", "one point, again", "strain", "error estimate", "section", "support force"]),
    ],
    "gpu_design": [
        Row("100 steps on the tet10 bracket", most=20),
        *map(Row, ["the same with its weight", "the least volume under 400 MPa"]),
    ],
    "gpu_frd": [Row("bracket, 2M unknowns", most=2)],
    "gpu_assemblies": [
        Row("ten tied parts", most=1),
        Row("ten tied parts", "the same as one mesh", most=1.5, of="iterations"),
        Row("ties, ten times the faces", "the column as it is", most=12),
        *(
            Row(f"slab, {name}")
            for name in ("clamped", "flexible load", "rigid load", "flexible support", "inertia relief")
        ),
    ],
    "gpu_gradients": [
        *(
            Row(f"general cube, {step}", f"general cube, {step}: torch-fem", least, of=quantity)
            for step in ("with set-up", "with new moduli")
            for quantity, least in (("time", 15), ("memory", 5))
        ),
        *(
            Row(f"training step, {form}, {dtype}", most=5e-3)
            for form in ("voxel", "general", "neural material")
            for dtype in ("float64", "float32")
        ),
    ],
    "gpu_nonlinear": [
        *(
            row
            for name, (speed, memory) in {"neo-Hookean cube": (25, 3), "J2 cube": (15, None)}.items()
            for form in ("voxel", "general")
            for row in [
                Row(f"{name}, {form}", f"{name}: torch-fem", speed),
                Row(f"{name}, {form}", f"{name}: torch-fem", memory, of="memory"),
            ]
        ),
        _versus("neo-Hookean cube", "a 2-32-32-1 network", "NeoHookean", most=1.5),
        Row("yielding tet10 bracket", most=6),
        _NEW_ENERGY,
    ],
    "gpu_voxels": [
        Row("homogenize 256^3 spheres", most=5),
        Row("100 steps on 128 x 64 x 64", most=5),
        Row("100 steps on the 1200 x 400 MBB beam", most=3),
        Row("a step on 512 x 256 x 256, mean of 100", most=1),
        Row("a step on 512 x 256 x 256, mean of 100", most=150, of="memory per unknown"),
        Row("a step on 512 x 256 x 256, mean of the last 20", most=1),
    ],
    "gpu_mpi": [
        *(_versus(f"matvec, {operator}", "2 ranks", "through the host", 2) for operator in ("elasticity", "mock")),
        *_distributed_solve("solve, cube, general", {2: None, 4: None}),
        *_distributed_solve("solve, cube, voxel", {2: None, 4: None}),
    ],
    "gpu_networks": [
        *(
            row
            for network, (eager, graph) in GPU_NETWORKS.items()
            for row in [
                _versus(case(*network), "mlp(x)", "PyTorch eager", eager),
                _versus(case(*network), "mlp(x, out)", "PyTorch in a graph", graph),
            ]
        ),
        _versus(f"{case(WIDE, 'float32', 1)}, at a new address each call", "mlp(x)", "PyTorch eager"),
        *(
            _versus(case((512, 512), *layer), "linear(x, w, b)", "PyTorch eager", least)
            for layer, least in GPU_LAYERS.items()
        ),
    ],
    "gpu_gpt2": [
        _versus("decode", "float32", "PyTorch in a graph, float32", 2.5, of="tokens"),
        _versus("decode", "float16", "torch.compile in a graph, float16", 2, of="tokens"),
        *(Row(f"decode: float16{kind}", of="tokens") for kind in (" with int8", " with int4", ", top_k and top_p")),
        _versus("decode", "float16, 16 prompts", "float16", 8, of="tokens"),
        _versus("prefill", "float32", "transformers in a graph, float32"),
        _versus("prefill", "float16", "transformers in a graph, float16", 0.7),
    ],
    "gpu_llama": [
        _versus("Llama-3.2-1B", "bfloat16", "torch.compile in a graph", 1.5, of="tokens"),
        Row("Llama-3.2-1B: bfloat16", COPY, 0.7, of="bandwidth"),
        _versus("Llama-3.2-1B", "bfloat16 with int8", "bfloat16", 1.5, of="tokens"),
        _versus("Llama-3.2-1B", "bfloat16 with int4", "bfloat16", 2, of="tokens"),
        _versus("Llama-3.2-1B", "bfloat16, 16 prompts", "bfloat16", 8, of="tokens"),
        _versus("SmolLM2-135M", "bfloat16", "torch.compile in a graph", 3, of="tokens"),
        *(_versus("SmolLM2-135M", f"bfloat16 with {bits}", "bfloat16", of="tokens") for bits in ("int8", "int4")),
        _versus("SmolLM2-135M", "bfloat16, 16 prompts", "bfloat16", 8, of="tokens"),
        Row("SmolLM2-135M: bfloat16, after 4,000 tokens", of="tokens"),
    ],
    "gpu_transformer_ops": [
        Row(f"{work}: {dtype}", COPY, 0.8, of="bandwidth")
        for work in [
            *(f"`{name}`, rows of {width:,}" for name, widths in ROW_WIDTHS.items() for width in widths),
            "`softmax`, rows of 1,024, transposed",
        ]
        for dtype in ("float32", "float16")
    ],
    "gpu_host_memory": [
        Row("`double` of a `HostBuffer`, in place", IN_SEQUENCE, 1.35, of="bandwidth"),
        Row("pipeline: `double` of a registered array", BOTH_WAYS, 0.85, of="bandwidth"),
        Row("pipeline: `double` of a plain array", BOTH_WAYS, 0.85, of="bandwidth"),
        Row("pipeline: `double` of a plain array", "its copies on the host alone", of="bandwidth"),
        Row("pipeline: a result to a new array", "the driver's copy to a new array", of="bandwidth"),
        Row("pipeline: `mlp(x)` of a plain array", "PyTorch, from and to NumPy", of="bandwidth"),
    ],
    "cpu_operators": [
        Row("general matrix_free", "SciPy CSR", 2),
        Row("shuffled matrix_free", "SciPy CSR"),
        Row("voxel matrix_free", "SciPy CSR", 5),
        Row("stored K @ x", "SciPy CSR"),
        *(_versus(f"8 columns, {name}", "C order", "8 products", 1) for name in ("general", "stored", "voxel")),
        Row("assemble", "scikit-fem", 50),
    ],
    "cpu_solves": [
        Row("30^3 cube, general", "30^3 cube, general: pyamg", 2),
        Row("65^3 cube, general", "30^3 cube, general", most=13),
        Row("65^3 cube, general", "30^3 cube, general", most=11, of="memory"),
        Row("sheet", "sheet: scikit-fem with pyamg", 5),
    ],
    "cpu_models": [
        _versus("30^3 cube deck", "whole process", "CalculiX's direct solver", 5),
        _versus("tet10 bracket deck", "whole process", "CalculiX's direct solver", 3),
        *(_versus(f"{name} deck", "whole process", "CalculiX's direct solver", 3) for name in PARTS),
        Row("reading a deck of 1M cells", most=10),
        Row("`result.plot` of 1M cells, stress included", most=10),
        *_COMPILING,
        *_DEMO,
    ],
    "cpu_nonlinear": [
        _versus("yielding tet10 bracket deck", "whole process", "CalculiX's direct solver", 5),
        _NEW_ENERGY,
    ],
    "cpu_readers": [_versus(reader, "ten times the size", "the usual size", most=13) for reader in READERS],
    "cpu_voxels": [
        *(Row("a step on 64 x 32 x 32, mean of 20", "the same in SciPy", of=of) for of in ("time", "iterations")),
        *(Row(f"an STL of {cells}") for cells in ("256 x 128 x 128 cells", "2M tet4 cells")),
    ],
    "cpu_mpi": [
        *(_over_one_rank(f"matvec, {form}", 2, 1.7) for form in ("general", "voxel")),
        *_distributed_solve("solve, cube, general", {4: None, 8: 5}),
        *_distributed_solve("solve, cube, voxel", {4: None, 8: None}),
        *_distributed_solve("solve, beam, general", {4: None, 8: None}),
        *(_over_one_rank("solve on box(comm=), 128^3 cells", ranks, 0.9 * ranks, of="memory") for ranks in (2, 4, 8)),
        Row("100^3 shuffled in 8 parts, by rcb", most=2),
        Row("100^3 shuffled in 8 parts, by rcb", most=1.02, of="balance"),
    ],
    "cpu_networks": [
        *(
            _versus(case(widths, "float32", batch), "mlp(x)", "NumPy", least)
            for (widths, batch), least in CPU_NETWORKS.items()
        ),
        Row(f"{case(SMALL, 'float32', 1)}: inline()", most=2e-6),
    ],
    "cpu_gpt2": [
        _versus("decode", "float32", "transformers, float32", 1.5, of="tokens"),
        _versus("decode", "float32 with int8", "transformers, float32", 3, of="tokens"),
        _versus("decode", "float32 with int4", "transformers, float32", of="tokens"),
        _versus("prefill", "float32", "transformers, float32", 1),
        _versus("decode", "float32 with int4", "float32 with int8", 1, of="tokens"),
    ],
    "cpu_llama": [
        _versus("decode", "bfloat16", "transformers, float32", 2.5, of="tokens"),
        *(_versus("decode", form, "transformers, float32", of="tokens") for form in ("int8", "int4")),
        _versus("decode", "bfloat16, 16 prompts", "bfloat16", of="tokens"),
        _versus("decode", "int4", "int8", 1, of="tokens"),
        *(_versus(f"prefill of {length:,}", "bfloat16", "transformers, float32", 1) for length in CPU_PROMPTS),
        *(_versus("prefill of 1,024", form, "transformers, float32") for form in ("int8", "int4")),
        *(_versus("decode", ours, f"llama.cpp, {theirs}", of="tokens") for theirs, ours in GGUF_FORMS.items()),
        *(_versus("prefill of 1,024", ours, f"llama.cpp, {theirs}") for theirs, ours in GGUF_FORMS.items()),
        *(Row(f"decode: llama.cpp, {form}", of="tokens") for form in GGUF_FORMS),
    ],
}
