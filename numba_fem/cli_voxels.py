"""The arguments of the commands that work on voxels: compress, homogenize and optimize."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from numba_fem.analysis.compression import PLATENS
from numba_fem.analysis.design.command import run_optimize
from numba_fem.analysis.image_commands import run_compress, run_homogenize
from numba_fem.runtime.choice import DEVICE_HELP


def add_voxel_commands(commands: Any) -> None:
    compress = commands.add_parser("compress", help="compress a scan, for its apparent stiffness and its stress")
    add = _add_image_arguments(compress, "a .vtu, .vtk or .xdmf file (default: IMAGE's name with .vtu)")
    add(
        "--axis", choices=("x", "y", "z"), default="z", help="the direction of the load (default: z, across the slices)"
    )
    add("--strain", type=float, default=0.01, help="the shortening over the height (default: 0.01)")
    add("--platens", choices=PLATENS, default="sliding", help="how they hold the ends (default: sliding)")
    add("--drop-loose", action="store_true", help="leave out, and report, the parts that do not join the platens")
    compress.set_defaults(run=run_compress)

    homogenize = commands.add_parser("homogenize", help="the effective stiffness or conductivity of a periodic image")
    add = _add_image_arguments(homogenize, "also write the local fields, as .vtu, .vtk or .xdmf")
    add(
        "--conductivity", type=float, nargs="?", const=1.0, metavar="K", help="solve for heat, with this K (default: 1)"
    )
    add(
        "--mean",
        type=float,
        nargs="+",
        metavar="V",
        help="the local fields' strain or gradient (default: 0.01 or 1 along x)",
    )
    add("--json", action="store_true", help="print JSON, not a table")
    homogenize.set_defaults(run=run_homogenize)

    optimize = commands.add_parser(
        "optimize",
        help="find the stiffest layout of a cantilever",
        description="It is clamped at x = 0 and loaded along its lower end edge. Beside the output go a .npz file, to "
        "start from, and a picture. Ctrl-C writes them for the latest design. With --start, the cells default to the "
        "file's, and so do the volume, radius, penalty and projection of a .npz.",
    )
    add = optimize.add_argument
    add("--cells", type=int, nargs=3, metavar=("X", "Y", "Z"), help="(default: 64 32 32)")
    add("--volume", type=float, help="the share of the box to fill (default: 0.3)")
    add("--radius", type=float, help="the filter's, in cells (default: 2)")
    add("--penalty", type=float, help="the power of the density in the modulus (default: 3)")
    add("--projection", type=float, metavar="SHARPNESS", help="drive densities to 0 and 1, for example with 8")
    add("--steps", type=int, help="the most to take (default: 100)")
    add("--tolerance", type=float, help="stop once no variable changes by this much (default: 0.01)")
    add("--start", type=Path, metavar="FILE", help="go on from a saved .npz or .vtu, or from densities as .npy")
    add(
        "-o", "--output", type=Path, default="design.vtu", help="a .vtu, .vtk, .xdmf or .npz file (default: design.vtu)"
    )
    add("--plot", type=Path, metavar="PICTURE", help="where to draw it (default: the output's name with .png)")
    add("--device", help=DEVICE_HELP)
    optimize.set_defaults(run=run_optimize)


def _add_image_arguments(parser: ArgumentParser, output_help: str) -> Any:
    add = parser.add_argument
    add("image", type=Path, metavar="IMAGE", help="a TIFF stack, a folder of TIFF slices, or .npy indexed [x, y, z]")
    add("--spacing", type=float, nargs="+", metavar="D", help="a voxel's edge, or three (default: the file's, or 1)")
    add("--young", type=float, metavar="E", help="Young's modulus of the solid (default: 1)")
    add("--poisson", type=float, default=0.3, metavar="NU", help="Poisson's ratio (default: 0.3)")
    add("--material", action="append", metavar="LABEL=E[,NU]", help="for one label; repeat it. Otherwise 0 is void.")
    add("--threshold", type=float, metavar="GREY", help="the voxels above it are solid")
    add("--full-grey", type=float, metavar="GREY", help="give each voxel the modulus times (its value / GREY) ^ P")
    add("--power", type=float, metavar="P", help="(default: 1)")
    add("--formulation", default="full", help="full (the default), incompatible for thin struts, or bbar")
    add("--rtol", type=float, default=1e-8, help="the relative residual to reach (default: 1e-8)")
    add("-o", "--output", type=Path, help=output_help)
    add("--plot", type=Path, metavar="PICTURE", help="also draw the fields, for example as a .png")
    add("--field", help="what to draw, such as stress_zz or displacement")
    add("--device", help=DEVICE_HELP)
    return add
