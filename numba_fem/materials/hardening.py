"""Reading a user's hardening, which is a modulus or a table, into the values and the curve of a flow rule."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.material import in_range
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


def is_table(hardening: Any) -> bool:
    return np.ndim(hardening) == 2 and 2 in np.shape(hardening)


def not_negative(values: ArrayLike, name: str) -> Floats:
    return in_range(values, name, -5e-324, rule="zero or positive")


def _starts_at_yield(table: Floats, yield_stress: float) -> bool:
    """From a nominal strain e at yield, the conversion gives a plastic strain of -3/2 e^2."""
    strain, stress = table[0]
    return bool(-2e-4 <= strain <= 1e-5 and abs(stress - yield_stress) <= 1e-4 * yield_stress)


def checked_hardening(given: ArrayLike, name: str, yield_stress: Floats) -> Floats:
    """Moduli as they are, or a table as rows of plastic strain and stress. Its first point tells how it is laid out."""
    array = finite_numbers(given, name)
    if not is_table(array):
        return not_negative(array, name)
    if yield_stress.ndim:
        raise InputError(f"with a table of {name}, yield_stress must be one number: give each set its own material")

    readings = [table for rows in (array, array.T) if rows.shape[1] == 2 for table in (rows, rows[:, ::-1])]
    fitting = [table for table in readings if _starts_at_yield(table, float(yield_stress))]
    if not fitting:
        raise InputError(
            f"a table of {name} has rows (plastic strain, stress), and starts at (0, {float(yield_stress):g}), where "
            f"yield begins, not at ({readings[0][0, 0]:g}, {readings[0][0, 1]:g}). From a total strain, subtract "
            "stress / young"
        )
    table = np.array(fitting[0])
    table[0] = 0, yield_stress
    strains, stresses = table.T
    if (np.diff(strains) <= 0).any():
        row = int((np.diff(strains) <= 0).argmax())
        raise InputError(f"the plastic strains of {name} must rise, but {strains[row + 1]:g} follows {strains[row]:g}")
    if stresses.min() < 0:
        raise InputError(f"the stresses of {name} must be zero or positive, but go down to {stresses.min():g}")
    table.flags.writeable = False
    return table


def softens(hardening: Any) -> bool:
    return is_table(hardening) and bool((np.diff(hardening[:, 1]) < 0).any())


def curve_of(isotropic: Any, kinematic: Any) -> Floats:
    """As `flow_rules.py` reads it: both tables on their joint strains, less their first stress. A modulus adds none."""
    tables = [given if is_table(given) else np.zeros((1, 2)) for given in (isotropic, kinematic)]
    strains = np.union1d(tables[0][:, 0], tables[1][:, 0])
    rises = [np.interp(strains, *table.T) - table[0, 1] for table in tables]
    return np.append(len(strains), np.column_stack([strains, *rises]))
