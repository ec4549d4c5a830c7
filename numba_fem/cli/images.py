"""What compress and homogenize share: the flags that make a model of an image, and those for the output."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.analysis.results.fields import scalar_fields
from numba_fem.analysis.results.result import Result
from numba_fem.assembly.assignment import Materials
from numba_fem.formats.images import read_values_and_spacing
from numba_fem.formats.writing import require_field_path
from numba_fem.materials.conductive import Conductive
from numba_fem.materials.elastic import Elastic
from numba_fem.materials.material import Material
from numba_fem.materials.sections import PlaneStrain, PlaneStress
from numba_fem.mesh.image_kinds import ImageKind, kind_of
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.voxels import voxels
from numba_fem.plot.drawing import require_image_path
from numba_fem.runtime.device.choice import get_device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.parser import Parser

SECTIONS = {"stress": PlaneStress, "strain": PlaneStrain}


def add_model_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("image", type=Path, metavar="IMAGE", help="a TIFF, a folder of TIFF slices, a PNG, or .npy indexed [x, y, z]")
    in_plane = "solve a 2D image in plane stress or plane strain; heat takes either (default: as one layer of voxels)"
    add("--plane", choices=SECTIONS, help=in_plane)
    add("--spacing", type=float, nargs="+", metavar="D", help="a voxel's edge, or each (default: the file's, or 1)")
    add("--young", type=float, metavar="E", help="Young's modulus of the solid (default: 1)")
    add("--poisson", type=float, default=0.3, metavar="NU", help="Poisson's ratio (default: 0.3)")
    by_label = "one label's material; repeat it (default: 0 is void, and all others are the solid)"
    add("--material", action="append", metavar="LABEL=E[,NU]", help=by_label)
    add("--threshold", type=float, metavar="GREY", help="the voxels above it are solid (default: those that are not 0)")
    by_grey = "multiply each voxel's modulus by (its value / GREY) ^ P (default: one modulus for all)"
    add("--full-grey", type=float, metavar="GREY", help=by_grey)
    add("--power", type=float, metavar="P", help="the power for --full-grey (default: 1)")
    add("--formulation", default="full", help="full, incompatible for thin struts, or bbar (default: full)")


def add_output_arguments(parser: Parser, output_help: str) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help=output_help)
    add("--plot", type=Path, metavar="PICTURE", help="also draw the fields, for example as a .png (default: none)")
    add("--field", help="what to draw, such as stress_zz or displacement (default: von_mises, or temperature)")
    parser.add_json()
    parser.add_rtol()
    parser.add_device()


def say(options: Namespace, text: object) -> None:
    """Prints text, unless the output is JSON."""
    if not options.json:
        print(text, flush=True)


def print_json(figures: dict[str, Any]) -> None:
    """Prints the figures as one JSON object. NaN becomes null, since JSON has no NaN."""
    listed = {name: np.where(np.isnan(value), np.array(None), value).tolist() for name, value in figures.items()}
    print(json.dumps(listed), flush=True)


def solver_options(options: Namespace) -> dict[str, Any]:
    return {"rtol": options.rtol, "formulation": options.formulation, "device": options.device}


def check_outputs(options: Namespace, fields: tuple[str, ...]) -> None:
    """Checks the device and the output flags before the solve, so that its result cannot be lost."""
    get_device(options.device)
    if options.output:
        require_field_path(options.output)
    if options.plot:
        require_image_path(options.plot)
    if options.field and not options.plot:
        raise InputError("--field chooses what --plot shows, so give that too")
    names = [name for name in scalar_fields(fields) if not (options.plane and name.endswith("_z"))]
    if options.field and options.field not in names:
        raise InputError(f"there is no field {options.field!r}; choose one of {', '.join(names)}")


def write(result: Result, options: Namespace) -> None:
    if options.output:
        result.save(options.output)
        say(options, f"  wrote {options.output}")
    if options.plot:
        result.plot(options.field, options.plot)
        say(options, f"  wrote {options.plot}")


def model(options: Namespace, is_heat: bool, **dropping: Any) -> tuple[Mesh, Materials]:
    """Builds the voxel mesh and its materials from the image, and prints a description of them."""
    by_label = _materials_by_label(options, is_heat)
    threshold = _threshold(options)
    dimension = 2 if options.plane else 3
    if options.spacing and len(options.spacing) not in (1, dimension):
        raise InputError(f"--spacing takes one length, or {'two with --plane' if options.plane else 'three'}")

    values, stated = read_values_and_spacing(options.image, plane=bool(options.plane))
    if stated.doubt and not options.spacing:
        raise InputError(f"{options.image} does not settle a voxel's edges: {stated.doubt}. Give them by --spacing")
    spacing = np.broadcast_to(options.spacing or stated.edges or 1.0, dimension)
    if threshold is None and not by_label:
        _require_labels(values)

    remark = ""
    if 0 in by_label:  # label 0 would be void, so it gets a new number
        last = max(*by_label, int(values.max(initial=0, where=np.isfinite(values)))) + 1
        remark = f"; label 0 is called {last} from here on"
        values = np.where(values == 0, np.array(last, np.min_scalar_type(last)), values)
        by_label[last] = by_label.pop(0)
    mesh = voxels(values, spacing, threshold=threshold, **dropping)

    modulus = options.conductivity if is_heat else options.young
    if modulus is None:
        modulus = 1.0
    if options.full_grey is not None:
        power = 1 if options.power is None else options.power
        modulus = modulus * (mesh.grey_values / options.full_grey) ** power
    material = by_label or _material(options, is_heat, modulus, options.poisson)

    origin = ""
    if not options.spacing:
        origin = f" {stated.unit} (from the file)" if stated.edges else " (the default)"
    size = " x ".join(map(str, values.shape))
    edges = " x ".join(f"{edge:g}" for edge in spacing)
    solid = mesh.cell_count / values.size
    say(options, f"{options.image}: {size} voxels of {edges}{origin}, {solid:.1%} solid{remark}\n  {material}")
    return mesh, material


def _threshold(options: Namespace) -> float | None:
    """The grey value above which a voxel is solid. It also checks the flags that scale the modulus by grey value."""
    threshold: float | None = options.threshold
    if options.full_grey is None:
        if options.power is not None:
            raise InputError("--power needs --full-grey, the grey value that has the full modulus")
        return threshold

    threshold = threshold or 0
    if threshold < 0 or not 0 < options.full_grey < np.inf:
        raise InputError(
            "a modulus is a power of the grey value, so --full-grey must be positive, and --threshold not negative"
        )
    if not np.isfinite(options.power or 0):
        raise InputError(f"--power must be a finite number, not {options.power}")
    return threshold


def _material(options: Namespace, is_heat: bool, modulus: Any, poisson: float) -> Material:
    material = Conductive(modulus) if is_heat else Elastic(modulus, poisson)
    return SECTIONS[options.plane](material) if options.plane else material


def _materials_by_label(options: Namespace, is_heat: bool) -> dict[int, Material]:
    """Parses the --material flags."""
    if is_heat and options.young is not None:
        raise InputError("--young is for a stiffness and --conductivity for heat: give one of them")
    if is_heat and options.material and options.conductivity != 1:
        raise InputError("--material gives each label's conductivity, so leave out the number after --conductivity")
    if options.material and (options.threshold, options.full_grey, options.young) != (None, None, None):
        raise InputError(
            "--material is for an image of labels, so it does not go with --young, --threshold or --full-grey"
        )

    most_ratios = 0 if is_heat else 1
    found: dict[int, Material] = {}
    for text in options.material or ():
        label, _, listed = text.partition("=")
        try:
            number = int(label)
            modulus, *ratio = map(float, listed.split(","))
        except ValueError:
            number = -1
        if number < 0 or len(ratio) > most_ratios:
            form = "LABEL=CONDUCTIVITY, such as 1=40" if is_heat else "LABEL=YOUNG[,POISSON], such as 1=70e9,0.33"
            raise InputError(f"--material takes {form}, not {text!r}")
        if number in found:
            raise InputError(f"--material gives label {number} twice")
        found[number] = _material(options, is_heat, modulus, ratio[0] if ratio else options.poisson)
    return found


def _require_labels(values: NDArray[Any]) -> None:
    """Refuses an image for which one material in every nonzero voxel is unlikely to be what was meant."""
    low = values.min()
    high = values.max()
    is_whole = values.dtype.kind != "f" or (np.isfinite(values).all() and (values == np.round(values)).all())
    if low < 0 or not is_whole or kind_of(values) is ImageKind.GREY:
        raise InputError(
            f"the image has grey values, from {low:g} to {high:g}: say what is solid by --threshold, "
            "or give them moduli with --full-grey. If they are labels, give each a --material, or all one by "
            "--threshold 0"
        )
    if 0 < low < high and ((values == low) | (values == high)).all():
        raise InputError(
            f"the image has only the values {low:g} and {high:g}, so one material would make it a solid block: "
            f"make {low:g} void by --threshold {low:g}, or give each a --material"
        )
