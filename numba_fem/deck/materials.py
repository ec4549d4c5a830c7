"""*MATERIAL and the cards that follow it."""

import numpy as np

from numba_fem.deck.dialect import HOW_TO_CHOOSE, Dialect
from numba_fem.formats.inp.cards import Card, key_of
from numba_fem.formats.inp.fields import real, real_rows
from numba_fem.formats.inp.surplus import refuse_comma_in_number
from numba_fem.materials.axes import Axes
from numba_fem.materials.conductive import Conductive
from numba_fem.materials.elastic import Anisotropic, Elastic, Orthotropic
from numba_fem.materials.material import Material
from numba_fem.runtime.errors import InputError, shown
from numba_fem.runtime.host.arrays import Floats

ISO = "ISO"
ORTHO = "ORTHO"
ANISO = "ANISO"
ENGINEERING = "ENGINEERINGCONSTANTS"

# The number of constants for each TYPE. A temperature may follow them.
_COUNTS = {
    "ELASTIC": {ISO: 2, ORTHO: 9, ENGINEERING: 9, ANISO: 21},
    "DENSITY": {ISO: 1},
    "EXPANSION": {ISO: 1, ORTHO: 3, ANISO: 6},
    "CONDUCTIVITY": {ISO: 1, ORTHO: 3, ANISO: 6},
}
TYPES = {keyword: {*counts, "ISOTROPIC", "ORTHOTROPIC", "ANISOTROPIC"} for keyword, counts in _COUNTS.items()}
_PER_LINE = 8
_SHEARS_SWAPPED = [0, 1, 2, 3, 5, 4]  # a file has 13 before 23
# Where each entry of a 3 x 3 tensor stands among six constants.
_DIAGONAL_FIRST = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])  # in CalculiX
_BY_COLUMNS = np.array([[0, 1, 3], [1, 2, 4], [3, 4, 5]])  # in Abaqus's conductivity


class DeckMaterial:
    """A *MATERIAL with the constants of its property cards."""

    def __init__(self, card: Card, dialect: Dialect) -> None:
        card.require_no_data()
        self._dialect = dialect
        self.card = card
        self.name = shown(card.required("NAME"))
        self._cards: dict[str, Card] = {}
        self._types: dict[str, str] = {}
        self._values: dict[str, Floats] = {}
        self._zero = 0.0  # ZERO of *EXPANSION, which cancels from the thermal strain while alpha is constant

    def add(self, card: Card) -> None:
        """Reads a property card, such as *ELASTIC."""
        kind = kind_of(card)
        if card.keyword == "EXPANSION":
            self._zero = real(card, card.parameters.get("ZERO", "0"), None)
        if self._cards.setdefault(card.keyword, card) is not card:
            raise card.error(f"the material {self.name} already has {card.title}")
        values = constants_of(card)
        if card.keyword == "DENSITY" and values[0] < 0:
            raise card.error("a density cannot be negative", 0)
        if card.keyword == "EXPANSION" and values[3:].any():
            values = _with_tensor_shears(card, values, self._dialect)
        if card.keyword == "CONDUCTIVITY" and kind == ANISO:
            values = _with_diagonal_first(card, values, self._dialect)
        self._types[card.keyword] = kind
        self._values[card.keyword] = values

    def has(self, keyword: str) -> bool:
        return keyword in self._cards

    def require(self, keyword: str, user: Card) -> None:
        if not self.has(keyword):
            raise self.card.error(f"the material {self.name} has no *{keyword}, which {user.where()} needs")

    def refuse_zero(self, step: Card) -> None:
        """Refuses a nonzero ZERO where heated cells have no initial temperature, since it is often meant as that."""
        if self._zero and self.expands:
            raise self._cards["EXPANSION"].error(
                f"ZERO is not the temperature without strain, and nodes that get a temperature in the step at "
                f"{step.where()} have no initial one; give them {self._zero:g}, or 0, with "
                "*INITIAL CONDITIONS, TYPE=TEMPERATURE"
            )

    @property
    def expands(self) -> bool:
        return bool(np.any(self._values.get("EXPANSION", 0)))

    def is_anisotropic(self, keyword: str) -> bool:
        """Whether the law of *ELASTIC, with its expansion, or that of *CONDUCTIVITY depends on direction."""
        keywords = ("ELASTIC", "EXPANSION") if keyword == "ELASTIC" else (keyword,)
        return any(self._types.get(one, ISO) != ISO for one in keywords)

    def law(self, keyword: str, axes: Axes) -> Material:
        """The material that *ELASTIC or *CONDUCTIVITY defines. A missing density or expansion is zero."""
        try:
            if keyword == "ELASTIC":
                return self._elastic(axes)
            values = self._values[keyword]
            return Conductive(_tensor(values), axes=axes) if self.is_anisotropic(keyword) else Conductive(values[0])
        except InputError as error:
            raise self._cards[keyword].error(str(error), 0) from error

    def _elastic(self, axes: Axes) -> Material:
        kind = self._types["ELASTIC"]
        values = self._values["ELASTIC"]
        density = self._values.get("DENSITY", np.zeros(1))[0]
        expansion = self._values.get("EXPANSION", np.zeros(1))

        if kind == ISO:
            isotropic = Elastic(young=values[0], poisson=values[1], density=density, expansion=expansion[0])
            if not self.is_anisotropic("ELASTIC"):
                return isotropic
            # Only the expansion is anisotropic. In Voigt's notation, C = 2 mu I_sym + lambda I (x) I.
            mu, lam_over_mu = isotropic.parameters(isotropic.properties())
            stiffness = mu * (np.diag([2, 2, 2, 1, 1, 1]) + np.pad(np.full((3, 3), lam_over_mu), (0, 3)))
        elif kind == ENGINEERING:
            return Orthotropic(
                young=values[:3],
                poisson=values[3:6],
                shear=values[6:],
                density=density,
                expansion=_tensor(expansion),
                axes=axes,
            )
        else:
            stiffness = _stiffness(values)
        return Anisotropic(stiffness, density=density, expansion=_tensor(expansion), axes=axes)


def read_materials(cards: list[Card], dialect: Dialect) -> dict[str, DeckMaterial]:
    materials: dict[str, DeckMaterial] = {}
    material = None
    for card in cards:
        if card.keyword == "MATERIAL":
            material = materials.setdefault(key_of(card.required("NAME")), DeckMaterial(card, dialect))
            if material.card is not card:
                raise card.error(f"the material {material.name} was already defined at {material.card.where()}")
        elif card.keyword in _COUNTS:
            if material is None:
                raise card.error(f"{card.title} must follow a *MATERIAL")
            material.add(card)
    return materials


def kind_of(card: Card) -> str:
    return card.value("TYPE", ISO).removesuffix("TROPIC")


def constants_of(card: Card) -> Floats:
    """The constants of a property card. If they are given for several temperatures, they must be the same at all."""
    count = _COUNTS[card.keyword][kind_of(card)]
    if not card.lines:
        raise card.error(f"{card.title} needs a data line")

    line_count = count // _PER_LINE + 1
    if line_count > 1:
        _check_layout(card, count, line_count)
    last_rows = range(line_count - 1, len(card.lines), line_count)
    if len(last_rows) == 1:
        _check_last_field(card, last_rows[0], count)

    fields = np.nan_to_num(real_rows(card, min(count + 1, _PER_LINE)))
    records = fields.reshape(len(card.lines) // line_count, -1)  # one per temperature
    differs = (records[:, :count] != records[0, :count]).any(axis=1)
    if differs.any():
        row = int(differs.argmax()) * line_count
        raise card.unsupported(f"{card.title} that depends on temperature is not supported", row)
    if (np.diff(records[:, count]) < 1).any():  # these are no rising temperatures, so each row may stand alone
        for row in last_rows:
            _check_last_field(card, row, count)
    return np.asarray(records[0, :count])


def _check_last_field(card: Card, row: int, count: int) -> None:
    """Refuses a comma inside a number, whose second half would pass as a temperature that has no effect."""
    has_temperature = card.lines[row].count(",") >= count % _PER_LINE
    if has_temperature or ",000" in card.lines[row]:
        refuse_comma_in_number(card, row)


def _check_layout(card: Card, count: int, line_count: int) -> None:
    """Checks the number of fields per line, since a constant on the wrong line would be taken for another."""
    layout = f"this {card.title} takes {count} constants and a temperature, with {_PER_LINE} on each line but the last"
    rest = count % _PER_LINE
    for row, line in enumerate(card.lines):
        is_last = (row + 1) % line_count == 0
        if line.count(",") + 1 not in ((rest, rest + 1) if is_last else (_PER_LINE,)):
            raise card.error(layout, row)
    if len(card.lines) % line_count:
        raise card.error(f"a line is missing after this one: {layout}", len(card.lines) - 1)


def _with_tensor_shears(card: Card, expansions: Floats, dialect: Dialect) -> Floats:
    """The expansion coefficients as tensor components. Abaqus gives engineering shears."""
    dialect.warn(card, "the shear terms are tensor components, as in CalculiX; Abaqus's are twice as large", 0)
    return expansions * np.array([1, 1, 1, 0.5, 0.5, 0.5]) if dialect.is_abaqus else expansions


def _with_diagonal_first(card: Card, values: Floats, dialect: Dialect) -> Floats:
    """The six conductivities in CalculiX's order. Abaqus's differs, but seldom are both positive definite."""
    fits_calculix = np.linalg.eigvalsh(values[_DIAGONAL_FIRST])[0] > 0
    fits_abaqus = np.linalg.eigvalsh(values[_BY_COLUMNS])[0] > 0
    calculix = "k11, k22, k33, k12, k13, k23"
    abaqus = "k11, k12, k22, k13, k23, k33"
    if dialect.is_abaqus:
        order = f"the order is {abaqus} as in Abaqus, and not CalculiX's {calculix}"
        fits_only_the_other = fits_calculix and not fits_abaqus
    else:
        order = f"the order is {calculix} as in CalculiX, and not Abaqus's {abaqus}"
        fits_only_the_other = fits_abaqus and not fits_calculix
    if fits_only_the_other:
        raise card.error(f"this conductivity is not positive definite: {order}; {HOW_TO_CHOOSE}", 0)
    if fits_abaqus:
        dialect.warn(card, order, 0)
    return values[[0, 2, 5, 1, 3, 4]] if dialect.is_abaqus else values


def _tensor(values: Floats) -> Floats:
    """The symmetric 3 x 3 tensor with one, three or six constants."""
    return values[_DIAGONAL_FIRST] if len(values) == 6 else np.eye(3) * values


def _stiffness(values: Floats) -> Floats:
    """The 6 x 6 stiffness, whose constants fill a triangle column by column. Orthotropic shear is diagonal."""
    matrix = np.zeros((6, 6))
    if len(values) == 9:
        matrix[np.tril_indices(3)] = values[:6]
        matrix[range(3, 6), range(3, 6)] = values[6:]
    else:
        matrix[np.tril_indices(6)] = values
    return (matrix + np.tril(matrix, -1).T)[np.ix_(_SHEARS_SWAPPED, _SHEARS_SWAPPED)]
