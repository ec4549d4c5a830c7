"""numba-fem solve."""

import os
import warnings
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from weakref import WeakSet

from numba_fem.analysis.results.fields import ELASTIC, INELASTIC, NONLINEAR, THERMAL, scalar_fields
from numba_fem.analysis.results.result import Result
from numba_fem.cli.launcher import launched_world
from numba_fem.deck.deck import read_deck
from numba_fem.deck.dialect import DIALECTS
from numba_fem.deck.running import StepResult
from numba_fem.deck.step import HEAT, DeckStep
from numba_fem.deck.summary import summary
from numba_fem.formats.vtk.pvtu import require_place_for_piece
from numba_fem.parallel.communicator import communicator_of
from numba_fem.plot.drawing import require_image_path
from numba_fem.runtime.device.choice import starting_meanwhile
from numba_fem.runtime.device.communicator import ALONE
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.files.saving import as_path, require_place_for
from numba_fem.runtime.parser import Parser

NAME = "solve"
HELP = """Run the steps of a CalculiX or Abaqus deck.

The last step is written to the names given, and each earlier one with -stepN added. If a nonlinear step stops short,
its last equilibrium is written with -stopped added. Under mpiexec, the ranks share the work."""
EXAMPLES = ["job.inp", "job.inp -o out.vtu --plot out.png --field displacement"]

_SUFFIXES = ".vtu", ".vtk", ".xdmf", ".xmf"


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("deck", type=Path, metavar="DECK", help="an .inp file")
    output = "a .vtu, .vtk or .xdmf file, or on several ranks a .pvtu (default: DECK's name with .vtu)"
    add("-o", "--output", type=Path, metavar="FILE", help=output)
    add("--plot", type=Path, metavar="PICTURE", help="also draw the result, for example as a .png (default: none)")
    add("--field", help="what to draw, such as stress_xx or mode_2 (default: von_mises, temperature or mode_1)")
    dialect = "whose rules the deck follows (default: abaqus if Abaqus/CAE wrote it, else calculix)"
    add("--dialect", choices=DIALECTS, help=dialect)
    add("--preconditioner", default="auto", help="auto, multigrid, jacobi or direct (default: auto)")
    parser.add_rtol()
    parser.add_device()


def run(options: Namespace) -> bool:
    path = options.deck
    field = options.field
    device = options.device
    comm = launched_world()
    communicator = ALONE if comm is None else communicator_of(comm)

    def say(text: object) -> None:
        if communicator.rank == 0:
            print(text, flush=True)

    with warnings.catch_warnings(action="ignore" if communicator.rank else None), communicator.together("solve"):
        if os.path.isdir(path):
            raise InputError(f"cannot read {path}: it is a folder")
        output = as_path(options.output or f"{path.stem}.vtu")
        plot = as_path(options.plot) if options.plot else None
        suffixes = (*_SUFFIXES, ".pvtu") if comm else _SUFFIXES
        if output.suffix.lower() not in suffixes:
            raise InputError(f"cannot write {output}: the suffix must be one of {', '.join(suffixes)}")
        if field and not plot:
            raise InputError("--field chooses what --plot shows, so give that too")
        if comm:
            communicator.device(device)
        with nullcontext() if comm else starting_meanwhile(device):
            _check_places([output], [plot] if plot else [], communicator.rank)
            deck = read_deck(path, options.dialect)
        outputs = _for_each_step(output, deck.steps)
        plots = _for_each_step(plot, deck.steps) if plot else []
        _check_places(outputs, plots, communicator.rank)
        fields = list(dict.fromkeys(name for step in deck.steps for name in _fields_of(step)))
        if field and field not in fields:
            raise InputError(f"no step has the field {field!r}; choose one of {', '.join(fields)}")

        def report(step: DeckStep, result: StepResult, output: Path, picture: Path | None) -> None:
            say(summary(step, result))
            result.save(output)
            say(f"  wrote {output}")
            if picture:
                _plot(result, field if field in _fields_of(step) else None, picture)
                say(f"  wrote {picture}")

        results = deck.results(
            device, rtol=options.rtol, preconditioner=options.preconditioner, comm=comm, keeps_frames=False
        )
        say(f"{deck}\n  on {communicator.size} ranks" if comm else deck)
        written: WeakSet[StepResult] = WeakSet()
        for index, step in enumerate(deck.steps):
            try:
                result = next(results)
            except ConvergenceError as error:
                if error.result is not None and error.result not in written:
                    say(f"step {index + 1} has stopped short, and this is its last equilibrium:")
                    report(step, error.result, _stopped(output), _stopped(plot) if plot else None)
                raise
            report(step, result, outputs[index], plots[index] if plots else None)
            written.add(result)
    return True


def _stopped(path: Path) -> Path:
    """A name of its own, so that nothing takes it for the answer."""
    return path.with_stem(f"{path.stem}-stopped")


def _plot(result: StepResult, field: str | None, path: Path) -> None:
    if isinstance(result, Result):
        result.plot(field, path)
    else:
        number = int(field.removeprefix("mode_")) if field else 1
        result.plot(number - 1, path)


def _check_places(outputs: list[Path], plots: list[Path], rank: int) -> None:
    """Checks that the files can be written, before the solve."""
    if rank == 0:
        for output in outputs:
            require_place_for(output)
        for plot in plots:
            require_image_path(plot)
    for output in outputs:
        if output.suffix.lower() == ".pvtu":
            require_place_for_piece(output, rank)


def _for_each_step(path: Path, steps: list[DeckStep]) -> list[Path]:
    """One path per step: the last step gets `path` itself, and the others get -stepN added."""
    return [*(path.with_stem(f"{path.stem}-step{step.number}") for step in steps[:-1]), path]


def _fields_of(step: DeckStep) -> list[str]:
    """The names that --field may have for this step."""
    count = (step.mode_request.size or 1) if step.mode_request else step.factor_count
    if count:
        return [f"mode_{number + 1}" for number in range(min(count, 10_000))]
    if step.course:
        return list(scalar_fields(NONLINEAR + (INELASTIC if step.course.has_history else ())))
    return list(scalar_fields(THERMAL if step.kind == HEAT else ELASTIC))
