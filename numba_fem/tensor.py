"""Functions of 3 x 3 tensors, for the energy of a `Hyperelastic` and the update of a `UserMaterial`.

They also take plain NumPy arrays, so the same function can be called to make data or to draw a curve.
"""

from numba_fem.materials.tensor import (
    ddot,
    det,
    dev,
    eigenvalues,
    exp,
    eye,
    inv,
    log,
    norm,
    outer,
    power,
    root,
    sqrt,
    sym,
    trace,
    where,
)

__all__ = [
    "ddot",
    "det",
    "dev",
    "eigenvalues",
    "exp",
    "eye",
    "inv",
    "log",
    "norm",
    "outer",
    "power",
    "root",
    "sqrt",
    "sym",
    "trace",
    "where",
]
