"""A step with all that acts in it, in the whole mesh's numbers and in global axes."""

from enum import Enum
from typing import NamedTuple

from numba_fem.deck.dialect import Dialect
from numba_fem.deck.ledger import Values
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.formats.inp.cards import Card
from numba_fem.materials.fields import DISPLACEMENT, TEMPERATURE, Field
from numba_fem.runtime.errors import counted
from numba_fem.runtime.host.arrays import Ints

STATIC = "STATIC"
FREQUENCY = "FREQUENCY"
HEAT = "HEATTRANSFER"
TEMPERATURE_FREEDOMS = 0, 11  # in CalculiX, and in both programs

Vector = tuple[float, ...]


class Kind(Enum):
    """Of load or support, with the name for its places. A face is 6 * cell + side, and a freedom 3 * node + axis."""

    DISPLACEMENT = "held freedom"
    FORCE = "loaded freedom"
    PRESSURE = "pressed face"
    BODY = "body load"  # the places number each Body
    TEMPERATURE = "nodal temperature"  # of the field that strains the solid
    HELD_TEMPERATURE = "held temperature"
    HEAT_FLOW = "heated node"
    FLUX = "heated face"
    SOURCE = "heated cell"
    FILM = "film face"  # the values are rows of the ambient temperature and the coefficient


LAWS = {STATIC: "ELASTIC", FREQUENCY: "ELASTIC", HEAT: "CONDUCTIVITY"}  # the card that each material must have
USED_IN = {
    STATIC: (Kind.DISPLACEMENT, Kind.FORCE, Kind.PRESSURE, Kind.BODY, Kind.TEMPERATURE),
    FREQUENCY: (Kind.DISPLACEMENT,),
    HEAT: (Kind.HELD_TEMPERATURE, Kind.HEAT_FLOW, Kind.FLUX, Kind.SOURCE, Kind.FILM),
}


class Body(NamedTuple):
    """Gravity along a unit vector or, if it has an origin, rotation about one."""

    direction: Vector
    origin: Vector | None
    cells: Ints
    card: Card


class Spectrum(NamedTuple):
    """The modes that a step asks for, within a range in Hz."""

    size: int | None  # None for all in the range
    lowest: float
    highest: float
    has_unit_peak: bool  # whether a shape's largest component is 1, and not its modal mass
    free_count: int  # how many modes the model is sure to have
    dialect: Dialect


class DeckStep(NamedTuple):
    number: int  # from 1
    name: str
    procedure: Card
    values: dict[Kind, Values]  # for each kind that the procedure uses
    bodies: list[tuple[Body, float]]  # with the acceleration, or the square of the angular speed
    initial: Values | None  # the temperatures without strain, if there is any thermal strain
    follows_heat: bool  # whether the solid has the last heat step's temperatures, where `values` gives none
    spectrum: Spectrum | None
    equations: ConstraintRows | None
    inclined: ConstraintRows | None  # supports along directions that are not global axes

    @property
    def kind(self) -> str:
        return self.procedure.keyword

    @property
    def field(self) -> Field:
        return TEMPERATURE if self.kind == HEAT else DISPLACEMENT

    @property
    def title(self) -> str:
        return f"step {self.number} ({self.name + ', ' if self.name else ''}{self.procedure.title[1:].strip().lower()})"

    @property
    def contents(self) -> str:
        counts = {kind.value: len(values.places) for kind, values in self.values.items()}
        for name, rows in ("inclined support", self.inclined), ("equation", self.equations):
            counts[name] = len(rows.values) if rows else 0
        counts["mode"] = (self.spectrum.size or 0) if self.spectrum else 0
        listed = [counted(count, name) for name, count in counts.items() if count]
        if self.spectrum and self.spectrum.size is None:
            listed.append(f"the modes up to {self.spectrum.highest:.6g} Hz")
        if self.follows_heat and self.initial is not None:
            listed.append("the temperatures of the last heat step")
        return ", ".join(listed) or "no supports or loads"
