"""numba-fem demo."""

import shutil
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from numba_fem.analysis.results.result import Result
from numba_fem.deck.deck import read_deck
from numba_fem.deck.summary import summary
from numba_fem.runtime.device.choice import get_device
from numba_fem.runtime.errors import InputError, how_to_install
from numba_fem.runtime.files.saving import as_path, replacing, require_place_for
from numba_fem.runtime.parser import Parser

NAME = "demo"
HELP = """Solve and draw a bundled deck, and check the answer.

The deck is a steel pillow block under a bearing's load. The demo fails if its answer differs from that of CalculiX."""
EXAMPLES = ["", "pillow-block --device cpu"]

_BUNDLED = Path(__file__).parents[1] / "deck"

# What CalculiX 2.23 gives for the same deck, in mm, MPa and N, and the difference allowed. It extrapolates stress to
# the nodes with weights of four digits.
CALCULIX = {
    "largest displacement": (0.09018336, 1e-6),
    "largest von Mises stress": (189.1367, 1e-4),
    "vertical reaction": (-20575.72, 1e-6),
}


def add_arguments(parser: Parser) -> None:
    where = "where to write the deck, the result and the picture (default: demo)"
    parser.add_argument("folder", nargs="?", type=Path, default="demo", metavar="FOLDER", help=where)
    parser.add_device()


def run(options: Namespace) -> bool:
    folder = as_path(options.folder)
    device = get_device(options.device)
    if folder.is_file():
        raise InputError(f"cannot write into {folder}: it is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    require_place_for(folder / "bracket.vtu")
    if find_spec("matplotlib"):
        require_place_for(folder / "bracket.png")

    for name in "bracket.inp", "bracket_mesh.inp":
        if not (folder / name).exists():  # it may have been edited
            with replacing(folder / name) as staged:
                shutil.copyfile(_BUNDLED / name, staged)

    deck = read_deck(_BUNDLED / "bracket.inp")
    print(f"{deck}\n  a copy to edit and run with numba-fem solve: {folder / 'bracket.inp'}", flush=True)
    (result,) = deck.run(device)
    assert isinstance(result, Result)
    result.save(folder / "bracket.vtu")
    print(summary(deck.steps[0], result), f"  wrote {folder / 'bracket.vtu'}", sep="\n")
    if find_spec("matplotlib"):
        result.plot(path=folder / "bracket.png", title="Pillow block", label="von Mises stress (MPa)")
        print(f"  wrote {folder / 'bracket.png'}")
    else:
        print(f"  no picture, since that needs matplotlib: {how_to_install('plot')}")
    return _agrees_with_calculix(result)


def _agrees_with_calculix(result: Result) -> bool:
    """Prints the answer beside CalculiX's, and returns whether all differences are allowed."""
    ours = {
        "largest displacement": np.linalg.norm(result.displacement, axis=1).max(),
        "largest von Mises stress": result.von_mises.max(),
        "vertical reaction": result.reaction[:, 2].sum(),
    }
    print(f"{'':<28}{'numba-fem':>12}{'CalculiX':>12}{'difference':>12}{'allowed':>9}")
    passed = True
    for name, (theirs, allowed) in CALCULIX.items():
        difference = abs(ours[name] / theirs - 1)
        print(f"  {name:<26}{ours[name]:>12.7g}{theirs:>12.7g}{difference:>12.1e}{allowed:>9.0e}")
        passed &= bool(difference < allowed)
    print("PASS" if passed else "FAIL")
    return passed
