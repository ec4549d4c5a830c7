"""The procedures, and a step with its loads and Dirichlet values, in global numbering and global axes."""

from enum import Enum
from typing import NamedTuple

from numba_fem.deck.dialect import Dialect
from numba_fem.deck.values import SparseValues
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.formats.inp.cards import Card
from numba_fem.materials.fields import DISPLACEMENT, TEMPERATURE, Field
from numba_fem.runtime.errors import counted
from numba_fem.runtime.host.arrays import Ints

STATIC = "STATIC"
FREQUENCY = "FREQUENCY"
HEAT = "HEATTRANSFER"
TEMPERATURE_DOFS = 0, 11  # both programs take 11, and CalculiX also takes 0

Vector = tuple[float, ...]


class Kind(Enum):
    """A kind of load or boundary condition. Its value is the noun by which a deck's description counts it.

    A DoF has the index 3 * node + axis, also in a plane mesh, and a face 6 * cell + side.
    """

    DIRICHLET_DISPLACEMENT = "held freedom"
    FORCE = "loaded freedom"
    PRESSURE = "pressed face"
    BODY = "body load"  # each index stands for a DeckBodyLoad
    TEMPERATURE = "nodal temperature"  # the field that causes thermal strain
    DIRICHLET_TEMPERATURE = "held temperature"
    HEAT_FLOW = "heated node"
    FLUX = "heated face"
    SOURCE = "heated cell"
    FILM = "film face"  # each value is a row: the ambient temperature and the film coefficient
    FLAT_FILM = "film side"  # on the flat side of a plane cell: the coefficient over the thickness, by cell


DIRICHLET = Kind.DIRICHLET_DISPLACEMENT, Kind.DIRICHLET_TEMPERATURE

# The supported procedures: the card that each needs in every material, and the kinds of load that it uses.
MATERIAL_CARD = {STATIC: "ELASTIC", FREQUENCY: "ELASTIC", HEAT: "CONDUCTIVITY"}
USED_IN = {
    STATIC: (Kind.DIRICHLET_DISPLACEMENT, Kind.FORCE, Kind.PRESSURE, Kind.BODY, Kind.TEMPERATURE),
    FREQUENCY: (Kind.DIRICHLET_DISPLACEMENT,),
    HEAT: (Kind.DIRICHLET_TEMPERATURE, Kind.HEAT_FLOW, Kind.FLUX, Kind.SOURCE, Kind.FILM),
}


class DeckBodyLoad(NamedTuple):
    """Gravity along the unit vector `direction` or, if there is an `origin`, a rotation about that axis."""

    direction: Vector
    origin: Vector | None
    cells: Ints
    card: Card


class ActiveLoads(NamedTuple):
    """The loads and Dirichlet values that act in a step, once those of earlier steps are carried over."""

    values: dict[Kind, SparseValues]  # per kind that the procedure uses, in the nodes' local systems
    new_bodies: Ints  # the body loads that the step itself gave
    follows_heat: bool  # whether the solid has the last heat step's temperatures, where `values` gives none


class ModeRequest(NamedTuple):
    """The modes that a step asks for, within a range in Hz."""

    size: int | None  # None for all in the range
    lowest: float
    highest: float
    has_unit_peak: bool  # whether a shape's largest component is 1, and not its modal mass
    free_dofs: int  # how many modes the model is sure to have
    dialect: Dialect


class DeckStep(NamedTuple):
    """All that is needed to run a step, but for the mesh and its sections."""

    number: int  # from 1
    name: str
    procedure: Card
    values: dict[Kind, SparseValues]  # for each kind that the procedure uses
    bodies: list[tuple[DeckBodyLoad, float]]  # with the acceleration, or the square of the angular speed
    reference_temperatures: SparseValues | None  # the strain-free ones, if there is any thermal strain
    follows_heat: bool  # whether the solid has the last heat step's temperatures, where `values` gives none
    mode_request: ModeRequest | None  # in a frequency step
    equations: ConstraintRows | None  # the MPCs of *EQUATION
    inclined: ConstraintRows | None  # the MPCs for Dirichlet values along directions that are not global axes

    @property
    def kind(self) -> str:
        return self.procedure.keyword

    @property
    def field(self) -> Field:
        return TEMPERATURE if self.kind == HEAT else DISPLACEMENT

    @property
    def title(self) -> str:
        name = f"{self.name}, " if self.name else ""
        procedure = self.procedure.title[1:].strip().lower()
        return f"step {self.number} ({name}{procedure})"

    @property
    def contents(self) -> str:
        """A line that counts the step's loads and constraints."""
        counts = {kind.value: len(values.indices) for kind, values in self.values.items()}
        if self.inclined:
            counts["inclined support"] = len(self.inclined.values)
        if self.equations:
            counts["equation"] = len(self.equations.values)
        listed = [counted(count, name) for name, count in counts.items() if count]

        request = self.mode_request
        if request and request.size:
            listed.append(counted(request.size, "mode"))
        elif request:
            listed.append(f"the modes up to {request.highest:.6g} Hz")
        if self.follows_heat and self.reference_temperatures is not None:
            listed.append("the temperatures of the last heat step")
        return ", ".join(listed) or "no supports or loads"


def is_perturbation(step_card: Card) -> bool:
    return "PERTURBATION" in step_card.parameters


def has_op_new(card: Card) -> bool:
    return card.value("OP") == "NEW"
