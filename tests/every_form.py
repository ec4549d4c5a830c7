"""Calls that make a `Planner` choose each form of each kernel. Their answers are of no interest.

A form is a kernel for one precision, element, law, tile or spread of threads. Activations are tried one by one, not
in every kernel, and rows at every twofold length.
"""

from contextlib import suppress
from functools import partial
from itertools import permutations, product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from ml_dtypes import bfloat16

import every_kernel
import every_network_kernel
import numba_fem as fem
import numba_nn as nn
from checkpoints import ODD, QWEN3, random_llama, write_checkpoint
from element_meshes import EDGES, ELEMENTS, QUADRATIC, box_of
from networks import centred_mlp, inputs, random_mlp, residual_layers
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.formulation import weak_form
from numba_fem.assembly.recovery.stress import GaussValues
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.assembly.terms.mass import Mass
from numba_nn.ops import activations, hopper_tiles, tiles
from numba_nn.ops.matrix import copy_launch, zero_matrix
from samples import far_apart, loose_cells, scrambled

PRECISIONS = tuple(map(np.dtype, ("f2", "f4", "f8")))
BFLOAT16 = np.dtype(bfloat16)
RUBBER = fem.Elastic(7, 0.499)


def plan(checks):
    """Kernels that have no CPU form are not run, so the answers are wrong."""
    for check in checks:
        with suppress(AssertionError, fem.ConvergenceError):
            check()


def plan_checks(planner):
    """A form or two of each FEM kernel."""
    plan(every_kernel.checks(planner))
    with patch.object(planner, "takes_cpu_forms", True):
        for check in every_kernel.multigrid_checks(planner):
            check()


def plan_finite_elements(planner):
    plan_checks(planner)
    with patch.object(planner, "takes_cpu_forms", True):
        plan(_solves(planner))
    with patch.object(planner, "runs_formulas", False):
        for mesh, material in _models():
            _plan_model(planner, mesh, material)


def _models():
    isotropic, directed = (
        (fem.Elastic(7, 0.3), fem.Conductive(2)),
        (fem.Anisotropic(np.eye(6)), fem.Conductive(np.eye(3) + 1)),
    )
    for mesh in fem.box((2, 2, 2)), loose_cells((4, 4, 4)), far_apart((2, 1, 1)):
        for material in *isotropic, *(fem.ElementMatrix(np.eye(8 * width)) for width in (1, 2, 3)):
            yield mesh, weak_form(mesh, material)
        for formulation in "incompatible", "bbar":
            yield mesh, weak_form(mesh, isotropic[0], formulation)
        yield mesh, weak_form(mesh, RUBBER, "auto")
        yield mesh, weak_form(mesh, RUBBER, np.resize(["full", "auto"], mesh.cell_count))
    for kind in EDGES:
        mesh = box_of(kind, (2, 2) if kind.startswith(("tri", "quad")) else (2, 2, 2), shift=0.1)
        yield mesh, weak_form(mesh, RUBBER if mesh.dimension == 3 else fem.Axisymmetric(RUBBER), "auto")
    for mesh in fem.rectangle((2, 2)), box_of("quad4", (2, 2), shift=0.1):
        for material in *isotropic, *directed:
            yield mesh, weak_form(mesh, fem.PlaneStress(material), "auto")
    yield (mesh := box_of("hex8", (2, 2, 2), shift=0.1)), weak_form(mesh, isotropic[0], "reduced")
    for kind, formulation in *ELEMENTS, ("hex8", "full"), ("hex8", "incompatible"):
        for material in *isotropic, *directed:
            if formulation != "incompatible" or material is directed[0]:
                yield (mesh := box_of(kind, (2, 2, 2), shift=0.1)), weak_form(mesh, material, formulation)
    for kind in "tet4", "wedge6", *QUADRATIC, "hex27":
        yield (mesh := scattered(box_of(kind, (4, 4, 4)))), weak_form(mesh, isotropic[0])


def scattered(whole):
    """Cells that share no node, which take the most shared memory, and lie so far apart as to need float64 points."""
    points = whole.points[whole.cells] + 1000 * np.arange(whole.cell_count)[:, None, None]
    return fem.Mesh(points.reshape(-1, 3), np.arange(whole.cells.size).reshape(whole.cells.shape))


def _plan_model(planner, mesh, form):
    term, field = form.bulk, np.ones(mesh.node_count * form.components)
    for dtype in PRECISIONS[1:]:
        form.matrix_free(planner, dtype).diagonal()
        form.assemble(planner, dtype).diagonal()
    term.work(planner, field, field)
    if isinstance(term, Continuum):
        for with_modes in False, True:
            mass = WeakForm(Mass.of(term, 1.0, with_modes))
            mass.matrix_free(planner, field.dtype).diagonal()
            mass.assemble(planner, field.dtype)
        values = GaussValues(planner, term, field)
        values.at_nodes(np.ones((mesh.cell_count, 5))), values.in_cells()
        term.residual(planner, field, field.copy())
        term.thermal_work(planner, field)


def _solves(planner):
    """The second material's contrast asks for a float64 cycle."""
    for mesh, dtype, contrast in product((fem.box((8, 8, 8)), scrambled((8, 8, 8))), ("f4", "f8"), (1, 1e11)):
        moduli, held = np.append(np.ones(mesh.cell_count - 1), 1 / contrast), np.arange(9)
        for material, conditions in (
            (fem.Elastic(moduli, 0.3), [fem.Fixed(np.append(held, 99)), fem.Force([50], (1, 2, 3))]),
            (fem.Conductive(moduli), [fem.Temperature(held, 0), fem.HeatFlow([50], 1)]),
        ):
            options = {"preconditioner": "multigrid", "max_iterations": 1, "dtype": dtype, "device": planner}
            yield partial(fem.solve, mesh, material, conditions, **options)


def plan_networks(planner):
    with patch.object(planner, "runs_formulas", False):
        for dtype in *PRECISIONS, BFLOAT16:
            _plan_products(planner, dtype)
            _plan_operations(planner, dtype)
        for dtype in PRECISIONS:
            for width, rows in product((32, 64, 128), (2, 1024 * planner.multiprocessors)):
                mlp = random_mlp((width, width, 3), output="softmax", dtype=dtype, device=planner)
                mlp(inputs(mlp, rows))
            mlp.jacobian(inputs(mlp, 2))
            mlp = centred_mlp((32, 32, 3), 1, output="log_softmax", dtype=dtype, device=planner)
            mlp(inputs(mlp, 2))
            mlp = nn.MLP.from_layers(residual_layers(7, 10, 5, "sin"), dtype=dtype, device=planner)
            mlp(inputs(mlp, 2)), mlp.jacobian(inputs(mlp, 2))
        for pair in permutations((*PRECISIONS, BFLOAT16), 2):
            copy_launch(planner, *(zero_matrix(planner, 2, 8, dtype) for dtype in pair))
        _plan_generation(planner)


def _plan_products(planner, dtype):
    weight = np.ones((301, 64), dtype)
    for tf32, depth in product((False, True), (64, 63)):
        for rows, tile in enumerate(tiles.choices(planner, dtype, tf32), 1):  # a shape's launches are kept
            with every_network_kernel.only_tile(tile):
                nn.linear(weight[:rows, :depth], weight[:, :depth], tf32=tf32, device=planner)
                if dtype.itemsize == 2:
                    nn.unembed(weight[:rows], weight, device=planner)
    for rows, tile in enumerate(hopper_tiles.choices(planner) if dtype.itemsize == 2 else (), 1):
        with every_network_kernel.only_hopper_tile(tile):
            (
                nn.linear(weight[:rows], weight[:64], device=planner),
                nn.unembed(weight[:rows], weight[:64], device=planner),
            )
    nn.linear(weight[:8], weight, device=planner)
    for name in activations.NAMES:
        nn.linear(weight[:1], weight, activation=name, device=planner)


def _plan_operations(planner, dtype):
    x = np.ones((3, 40), dtype)
    nn.residual(x, x, device=planner), nn.embed([0, 1], x, x, device=planner)
    for flag in False, True:
        nn.gelu(x, erf=flag, device=planner), nn.rope(x, interleaved=flag, device=planner)
    for power, missing in product(range(3, 18), (0, 1)):
        x = np.ones((2, 2**power - missing), dtype)
        nn.layer_norm(x, device=planner), nn.softmax(x, device=planner), nn.softmax(x, transpose=True, device=planner)
    for size in 7, 16, 32, 64, 128, 256, 1024:
        nn.attention(*[np.ones((3, size), dtype)] * 3, device=planner)
    for size, kind in product((64, 128), (bool, dtype)):
        nn.attention(*[np.ones((3, size), dtype)] * 3, mask=np.ones(3, kind), device=planner)


def _plan_generation(planner):
    """Heads of 13, 64 and 264 entries, and a layer so wide that a thread takes several runs of it."""
    for sizes in {}, {"n_embd": 768, "n_head": 12, "n_inner": 3072}, {"n_embd": 264, "n_head": 1, "n_inner": 8200}:
        with TemporaryDirectory() as folder:
            write_checkpoint(Path(folder), ODD | sizes | {"n_layer": 1})
            for dtype, quantize in product(
                ("f4", "f2"), (None, "int8", "int4") if sizes.get("n_head") == 12 else [None]
            ):
                nn.GPT2.load(folder, dtype=dtype, quantize=quantize, device=planner).generate([1] * 40, 2)
    for dtype, quantize in ("bfloat16", None), ("bfloat16", "int8"), ("float16", "int4"), ("float32", None):
        with TemporaryDirectory() as folder:
            llama = random_llama(Path(folder), QWEN3, dtype=dtype, quantize=quantize, device=planner)
            for prompts in 1, 3, 16:
                llama.generate([[1] * 9] * prompts, 2, stop_at_end=False, as_tokens=True)
            with suppress(nn.InputError):  # the planner's logits are not finite
                llama.score([1, 2, 3])
