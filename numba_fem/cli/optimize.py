"""numba-fem optimize."""

from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from numba_fem.analysis.conditions.at_nodes import Fixed, Force
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.design import files
from numba_fem.analysis.design.design import Design
from numba_fem.analysis.design.optimize import optimize
from numba_fem.analysis.design.options import Settings
from numba_fem.analysis.driver import Setup
from numba_fem.cli.images import SECTIONS
from numba_fem.deck.deck import read_deck
from numba_fem.deck.load_cases import load_cases
from numba_fem.generators import box, rectangle
from numba_fem.materials.elastic import Elastic
from numba_fem.materials.material import Material
from numba_fem.mesh.mesh import Mesh
from numba_fem.plot.drawing import require_image_path
from numba_fem.runtime.errors import ConvergenceError, InputError, counted, warn
from numba_fem.runtime.files.authorship import require_replaceable
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.parser import Parser

NAME = "optimize"
HELP = """Find the stiffest or the lightest layout of a deck's part, of a cantilever, or of the MBB beam.

Each step of a CalculiX or Abaqus deck is a load case. They must all be linear statics or heat, with the same supports.
With no deck, the cantilever is a solid, clamped at x = 0 and loaded along its lower end edge. The MBB beam is plane,
rests on its ends and is loaded in the middle; the model is its right half. Beside the output go a .npz file, to start
from, and a picture. Ctrl-C writes them for the latest design. With --start, the cells default to the file's, and so do
the volume, stress limit, filter, penalty, projection and the solid and void cells of a .npz."""
EXAMPLES = [
    "part.inp --volume 0.4 --solid BEARING BOLTS",
    "part.inp --stress-limit 200 -o part.stl",
    "--cells 96 48 48 --volume 0.12 --radius 3 --projection 8",
    "--mbb 180 60 --volume 0.5 --radius 4",
    "--start design.npz --steps 50",
]

_PASSED_ON = *Settings._fields, "solid", "void", "cells", "steps", "tolerance", "device"
_USUAL_CELLS = 64, 32, 32
_USUAL_VOLUME = 0.3


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("deck", type=Path, nargs="?", metavar="DECK", help="an .inp file (default: the cantilever)")
    add("--cells", type=int, nargs=3, metavar=("X", "Y", "Z"), help="how many along each axis (default: 64 32 32)")
    add(
        "--mbb",
        type=int,
        nargs=2,
        metavar=("X", "Y"),
        help="the MBB beam, with so many cells (default: the cantilever)",
    )
    add("--plane", choices=SECTIONS, help="the MBB beam's section, which --start does not recall (default: stress)")
    add("--volume", type=float, help="the share to fill (default: 0.3, or with --stress-limit the least that meets it)")
    add("--stress-limit", type=float, metavar="STRESS", help="the most von Mises stress (default: no limit)")
    for name in "solid", "void":
        kept = f"sets of elements, surfaces or sets of nodes whose cells stay {name} (default: none)"
        add(f"--{name}", nargs="+", metavar="SET", help=kept)
    add("--radius", type=float, help="the filter's radius, in cells (default: 2)")
    add("--filter-length", type=float, metavar="LENGTH", help="its least radius, as a length (default: none)")
    add("--penalty", type=float, help="the power of the density in the modulus (default: 3)")
    add("--projection", type=float, metavar="SHARPNESS", help="such as 8, to drive densities to 0 and 1 (default: 0)")
    add("--steps", type=int, help="the most design steps to take (default: 100)")
    add("--tolerance", type=float, help="stop once no variable changes by this much (default: 0.01)")
    add("--start", type=Path, metavar="FILE", help="a saved .npz or .vtu, or densities as .npy (default: uniform ones)")
    output = "a .vtu, .vtk, .xdmf, .npz or .stl file (default: design.vtu)"
    add("-o", "--output", type=Path, default=Path("design.vtu"), metavar="FILE", help=output)
    add("--threshold", type=float, help="the least density that is solid, in an .stl and the picture (default: 0.5)")
    add("--plot", type=Path, metavar="PICTURE", help="where to draw it (default: the output's name with .png)")
    parser.add_device()


def cantilever(cells: tuple[int, ...]) -> tuple[Mesh, Elastic, list[Condition]]:
    """A cantilever of cubic cells and unit height, with a unit modulus and a unit force on its lower end edge."""
    mesh = box(cells, np.divide(cells, max(cells[2], 1)))
    edge = mesh.nodes("xmax")[: cells[1] + 1]
    return mesh, Elastic(1, 0.3), [Fixed("xmin"), Force(edge, (0, 0, -1))]


def mbb_beam(cells: tuple[int, ...], plane: str = "stress") -> tuple[Mesh, Material, list[Condition]]:
    """Half of a beam of unit square cells, with a unit modulus and a unit force (Andreassen et al., 2011)."""
    mesh = rectangle(cells, cells)
    length, height = cells
    supports = [Fixed("xmin", x=0), Fixed(mesh.nodes(x=length, y=0), y=0)]
    return mesh, SECTIONS[plane](Elastic(1, 0.3)), [*supports, Force(mesh.nodes(x=0, y=height), (0, -1))]


def run(options: Namespace) -> bool:
    output = files.require_target(options.output)
    outputs = list(dict.fromkeys([files.require_target(output.with_suffix(".npz")), output]))
    plot = _plot_path(options.plot, output)
    if options.threshold is not None and not 0 < options.threshold <= 1:
        raise InputError(f"--threshold must be above 0 and at most 1, not {options.threshold:g}")

    given = {name: getattr(options, name) for name in _PASSED_ON if getattr(options, name, None) is not None}
    chosen = _defaults(options.start) | given
    if "stress_limit" not in chosen and options.steps != 0:
        chosen.setdefault("volume", _USUAL_VOLUME)
    cells = tuple(chosen.pop("cells"))
    if options.deck:
        mesh, setup, chosen["cases"] = _deck_model(options)
        material, chosen["formulation"], conditions, _ = setup
    else:
        mesh, material, conditions = _model(options, cells)
        if options.start and not (options.cells or options.mbb):
            _require_no_deck_needed(options.start, chosen["start"].variables, mesh)
    try:
        design = optimize(mesh, material, conditions, **chosen)
    except ConvergenceError as error:
        if error.design:
            _write(error.design, [path for path in outputs if not _is_surface(path)], None, None)
        raise
    _write(design, outputs, plot, options.threshold)
    if design.status == "interrupted":
        raise KeyboardInterrupt
    return design.status != "infeasible"


def _deck_model(options: Namespace) -> tuple[Mesh, Setup, list[list[Condition]]]:
    if options.cells or options.mbb or options.plane:
        raise InputError("--cells, --mbb and --plane are for the built-in models: give them or a deck")
    deck = read_deck(options.deck)
    return deck.mesh, *load_cases(deck)


def _model(options: Namespace, cells: tuple[int, ...]) -> tuple[Mesh, Material, list[Condition]]:
    if options.mbb and options.cells:
        raise InputError("--cells is for the cantilever and --mbb for the MBB beam: give one of them")
    if options.mbb or len(cells) == 2:
        return mbb_beam(tuple(options.mbb or cells), options.plane or "stress")
    if options.plane:
        raise InputError("--plane is for the MBB beam: give its cells by --mbb X Y")
    return cantilever(cells)


def _require_no_deck_needed(start: Path, variables: Floats, mesh: Mesh) -> None:
    if variables.ndim == 1 and variables.size != mesh.cell_count:
        raise InputError(
            f"the deck is missing: {start} has the densities of {counted(variables.size, 'cell')}, but neither their "
            f"mesh nor its loads. Run numba-fem optimize DECK --start {start}, or give --cells or --mbb"
        )


def _defaults(start: Path | None) -> dict[str, Any]:
    """The default arguments of `optimize`. A run that continues from a file keeps the file's cells and settings."""
    defaults: dict[str, Any] = {"cells": _USUAL_CELLS}
    if not start:
        return defaults
    defaults["start"] = saved = files.read(start)
    if saved.settings:
        defaults |= {name: value for name, value in saved.settings._asdict().items() if value}
    defaults |= {"solid": saved.solid, "void": saved.void}
    if saved.variables.ndim in (2, 3):
        defaults["cells"] = saved.variables.shape
    return defaults


def _plot_path(given: Path | None, output: Path) -> Path | None:
    """Where to draw the design. If the user named no picture and none can be drawn, it warns and returns None."""
    path = given or output.with_suffix(".png")
    if path.is_file() and find_spec("matplotlib"):
        require_replaceable(path)
    try:
        return require_image_path(path)
    except InputError as error:
        if given:
            raise
        warn(f"there will be no picture: {error}")
        return None


def _is_surface(path: Path) -> bool:
    return path.suffix.lower() == ".stl"


def _write(design: Design, outputs: list[Path], plot: Path | None, threshold: float | None) -> None:
    print(design, flush=True)
    for path in outputs:
        design.save(path, threshold=threshold if _is_surface(path) else None)
        print(f"  wrote {path}", flush=True)
    if plot:
        design.plot(plot, threshold=threshold)
        print(f"  wrote {plot}")
