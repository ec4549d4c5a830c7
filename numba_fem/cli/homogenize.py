"""numba-fem homogenize."""

from argparse import Namespace

import numpy as np

from numba_fem.analysis.homogenize import homogenize
from numba_fem.analysis.results.effective import load_case_names
from numba_fem.analysis.results.fields import ELASTIC, THERMAL
from numba_fem.cli import images
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.parser import Parser

NAME = "homogenize"
HELP = """Find the effective stiffness or conductivity of a periodic image.

Tensors are in the order xx, yy, zz, xy, yz, xz, or with --plane xx, yy, xy. Shear strains are engineering ones."""
EXAMPLES = [
    "cell.tif --material 1=3e9,0.35 --material 2=70e9,0.2",
    "cell.npy --conductivity 200 --json",
    "honeycomb.png --plane stress",
]


def add_arguments(parser: Parser) -> None:
    images.add_model_arguments(parser)
    add = parser.add_argument
    heat = "solve for heat, with K or else 1 for the solid (default: elasticity)"
    add("--conductivity", type=float, nargs="?", const=1.0, metavar="K", help=heat)
    mean = "the local fields' mean strains, or the gradient for heat (default: 0.01 or 1 along x)"
    add("--mean", type=float, nargs="+", metavar="V", help=mean)
    images.add_output_arguments(parser, "a .vtu, .vtk or .xdmf file for the local fields (default: none)")


def run(options: Namespace) -> bool:
    is_heat = options.conductivity is not None
    images.check_outputs(options, THERMAL if is_heat else ELASTIC)
    components = load_case_names(2 if options.plane else 3, is_elastic=not is_heat)
    count = len(components)
    if options.mean and not (options.output or options.plot):
        raise InputError("--mean chooses the local fields that -o or --plot shows, so give one of those too")
    if options.mean and len(options.mean) != count:
        raise InputError(f"--mean takes {count} numbers: {', '.join(components)}")

    mesh, material = images.model(options, is_heat)
    cell = homogenize(mesh, material, **images.solver_options(options))

    images.say(options, cell)
    if options.json:
        names = ["conductivity"] if is_heat else ["stiffness", "young", "shear", "poisson", "bulk"]
        images.print_json({name: getattr(cell, name) for name in [*names, "solid_fraction", "iterations", "residual"]})
    if options.output or options.plot:
        along_x = np.eye(count)[0] * (1 if is_heat else 0.01)
        images.write(cell.local(options.mean or along_x), options)
    return True
