"""numba-fem compress."""

import os
from argparse import Namespace
from pathlib import Path

from numba_fem.analysis.compression import PLATENS, compress
from numba_fem.analysis.results.fields import ELASTIC
from numba_fem.cli import images
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.parser import Parser

NAME = "compress"
HELP = """Compress a scan, for its apparent stiffness and its stress.

The image is shortened between two rigid platens. Any consistent units will do, such as mm, N and MPa."""
EXAMPLES = [
    "scan.tif --threshold 120 --spacing 0.02 --young 10e3 --drop-loose",
    "labels.npy --axis x --json",
    "section.png --plane strain --axis y",
]


def add_arguments(parser: Parser) -> None:
    images.add_model_arguments(parser)
    add = parser.add_argument
    add("--axis", choices=("x", "y", "z"), default="z", help="the load's direction (default: z, across the slices)")
    add("--strain", type=float, default=0.01, help="the shortening over the height; below 0 it pulls (default: 0.01)")
    add("--platens", choices=PLATENS, default="sliding", help="how they hold the ends (default: sliding)")
    add("--drop-loose", action="store_true", help="leave out, and report, the parts that do not join the platens")
    images.add_output_arguments(parser, "a .vtu, .vtk or .xdmf file (default: IMAGE's name with .vtu)")


def run(options: Namespace) -> bool:
    image = Path(os.path.abspath(options.image))
    stem = image.name if os.path.isdir(image) else image.stem
    options.output = options.output or Path(f"{stem}.vtu")
    images.check_outputs(options, ELASTIC)
    if options.plane and options.axis == "z":
        raise InputError("a plane image has no z: give --axis x or --axis y")

    ends = (f"{options.axis}min", f"{options.axis}max") if options.drop_loose else ()
    mesh, material = images.model(options, is_heat=False, drop_loose=options.drop_loose, anchors=ends)
    if mesh.dropped is not None:
        images.say(options, f"  dropped {mesh.dropped}")

    test = compress(
        mesh, material, options.axis, options.strain, platens=options.platens, **images.solver_options(options)
    )
    result = test.result
    largest = result.von_mises.max()

    images.say(options, f"{result}\n{test}\n  largest von Mises stress {largest:.6g}")
    if options.json:
        figures = {name: getattr(test, name) for name in ("modulus", "stiffness", "force", "strain", "area", "height")}
        figures |= {"largest_von_mises": largest, "iterations": result.iterations, "residual": result.residual}
        images.print_json(figures)
    images.write(result, options)
    return True
