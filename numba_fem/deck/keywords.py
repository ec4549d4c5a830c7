"""The keywords that a deck may use, and where. Any other, and any other parameter, is refused."""

from collections.abc import Iterator
from typing import NamedTuple

from numba_fem.deck.axes import SYSTEMS
from numba_fem.deck.elements import unsupported_element_type
from numba_fem.deck.materials import TYPES
from numba_fem.deck.spectrum import EIGENSOLVERS
from numba_fem.deck.step import HEAT, USED_IN
from numba_fem.formats.inp import scope
from numba_fem.formats.inp.cards import Card, Parameters, UnsupportedError, key_of
from numba_fem.formats.inp.instances import BRACKETS

MODEL = "outside a step"
START = "before the first step"
STEP = "inside a step"
ANYWHERE = "anywhere"


class Keyword(NamedTuple):
    place: str
    parameters: Parameters | None = None  # None where none can matter
    in_parts: bool = False


def _any(*names: str) -> Parameters:
    return dict.fromkeys(names)


_OP = {"OP": {"MOD", "NEW"}}
_TIMING = _any("SOLVER", "DIRECT", "TIMERESET", "TOTALTIMEATSTART")
_INCREMENTATION = _any("INC", "INCF", "AMPLITUDE", "UNSYMM", "EXTRAPOLATION", "SOLVER")
_EIGENSOLVER = {
    "EIGENSOLVER": EIGENSOLVERS,
    "NORMALIZATION": {"DISPLACEMENT", "MASS"},
    **_any("SOLVER", "STORAGE", "GLOBAL", "ACOUSTICCOUPLING", "SIM"),
}
_REQUESTS = (
    "OUTPUT, NODE PRINT, NODE FILE, NODE OUTPUT, EL PRINT, EL FILE, ELEMENT OUTPUT, SECTION PRINT, SECTION FILE, "
    "FACE PRINT, CONTACT PRINT, CONTACT FILE, CONTACT OUTPUT, ENERGY PRINT, ENERGY FILE, ENERGY OUTPUT, MONITOR, "
    "PRINT, PREPRINT, FILE FORMAT, TIME POINTS"
)
# An amplitude acts only through the parameter AMPLITUDE of a load, which is refused.
_WITHOUT_EFFECT = "HEADING, CONTROLS, SOLVER CONTROLS, PHYSICAL CONSTANTS, SPECIFIC HEAT, DAMPING, AMPLITUDE"

KEYWORDS = {
    **dict.fromkeys(key_of(f"{_REQUESTS}, {_WITHOUT_EFFECT}").split(","), Keyword(ANYWHERE, in_parts=True)),
    **{name: Keyword(ANYWHERE, parameters, in_parts=True) for name, parameters in scope.PARAMETERS.items()},
    **{name: Keyword(MODEL, parameters) for name, parameters in BRACKETS.items()},
    "RESTART": Keyword(ANYWHERE, _any("WRITE", "FREQUENCY", "OVERLAY", "NUMBERINTERVAL", "TIMEMARKS")),
    "MATERIAL": Keyword(MODEL, _any("NAME")),
    "ELASTIC": Keyword(MODEL, {"TYPE": TYPES["ELASTIC"]}),
    "DENSITY": Keyword(MODEL, {}),
    "EXPANSION": Keyword(MODEL, {"TYPE": TYPES["EXPANSION"], "ZERO": None}),
    "CONDUCTIVITY": Keyword(MODEL, {"TYPE": TYPES["CONDUCTIVITY"]}),
    "SOLIDSECTION": Keyword(MODEL, _any("ELSET", "MATERIAL", "ORIENTATION"), in_parts=True),
    "ORIENTATION": Keyword(MODEL, _any("NAME", "SYSTEM", "DEFINITION"), in_parts=True),  # values count once it is used
    "TRANSFORM": Keyword(START, {"NSET": None, "TYPE": SYSTEMS}, in_parts=True),
    "EQUATION": Keyword(START, {}, in_parts=True),
    "INITIALCONDITIONS": Keyword(MODEL, {"TYPE": {"TEMPERATURE"}}),
    "STEP": Keyword(MODEL, {"NAME": None, "NLGEOM": {"NO"}, "PERTURBATION": {""}, **_INCREMENTATION}),
    "ENDSTEP": Keyword(STEP, {}),
    "STATIC": Keyword(STEP, _TIMING),
    "HEATTRANSFER": Keyword(STEP, {**_any("STEADYSTATE", "DELTMX", "END"), **_TIMING}),
    "FREQUENCY": Keyword(STEP, _EIGENSOLVER),
    "BOUNDARY": Keyword(ANYWHERE, {"TYPE": {"DISPLACEMENT"}, **_OP}),
    **dict.fromkeys(["CLOAD", "DLOAD", "DSLOAD", "TEMPERATURE"], Keyword(STEP, _OP)),
    **dict.fromkeys(["CFLUX", "DFLUX", "DSFLUX", "FILM", "SFILM", "RADIATE"], Keyword(STEP, _OP)),
}


def unsupported_on_keyword_line(card: Card) -> Iterator[UnsupportedError]:
    """The parameters of an unsupported keyword or element type are not listed as well."""
    keyword = KEYWORDS.get(card.keyword)
    if card.fault:
        yield card.unsupported(card.fault)
    elif keyword is None or (card.keyword == "RADIATE" and card.lines):  # PrePoMax writes empty ones
        yield card.unsupported(f"{card.title} is not supported")
    elif card.keyword == "ELEMENT" and (error := unsupported_element_type(card)):
        yield error
    elif keyword.parameters is not None:
        yield from card.unsupported_parameters(keyword.parameters)
        if card.keyword in USED_IN and card.value("SOLVER") == "MATRIXSTORAGE":
            yield card.unsupported("SOLVER=MATRIXSTORAGE is not supported")
        if card.keyword == HEAT and card.parameters.get("STEADYSTATE") != "":
            yield card.unsupported("*HEAT TRANSFER is supported only with STEADY STATE")


def screen(cards: list[Card]) -> None:
    """Checks what it can before the mesh is made."""
    step = None
    has_begun = False
    for card in cards:
        for error in unsupported_on_keyword_line(card):
            raise error
        keyword = KEYWORDS[card.keyword]
        if keyword.place == (MODEL if step else STEP):
            since = f", but the one at {step.where()} has no *END STEP" if step else ""
            raise card.error(f"{card.title} must be {keyword.place}{since}")
        if keyword.place == START and has_begun:
            raise card.error(f"{card.title} must be {START}")
        if card.keyword == "STEP":
            step = card
            has_begun = True
        elif card.keyword == "ENDSTEP":
            card.require_no_data()
            step = None
    if step:
        raise step.error("this step has no *END STEP; is the file cut short?")
    if not has_begun:
        raise cards[-1].error("the deck ends with this card, and has no *STEP; is it cut short, or only a mesh?")


def screen_parts(instances: list[scope.Scope]) -> None:
    for card in (card for instance in instances for card in instance.cards):
        if not KEYWORDS[card.keyword].in_parts:
            raise card.error(f"{card.title} must be outside parts and instances")
