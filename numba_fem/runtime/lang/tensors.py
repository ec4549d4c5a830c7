"""3 x 3 tensors in kernels. A tensor is a Vec of nine, row by row."""

from typing import Any

from numba_fem.runtime.lang.jit import Real, Vec, emitted, jitable
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import as_vec, cross, joined, pack, part, unpack, vec


def _with_part(vector: Any, index: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any, at: Any, packed_row: Any) -> Any:
        new_entries = unpack(builder, packed_row)
        entries = []
        for place, old in enumerate(unpack(builder, packed)):
            is_in_row = builder.icmp_unsigned("==", at, at.type(place // row.width))
            entries.append(builder.select(is_in_row, new_entries[place % row.width], old))
        return pack(builder, entries)

    return (vector, emit) if row.item == vector.item else None


@emitted(_with_part)
def with_part(vector: Vec, index: int, row: Vec) -> Vec:
    """A copy of `vector` whose `part(vector, index, len(row))` is `row`."""
    result = vector.copy()
    result[index * len(row) : (index + 1) * len(row)] = row
    return as_vec(result)


@jitable
def stacked(first: Vec, second: Vec, third: Vec) -> Vec:
    """The matrix with these three rows."""
    return joined(joined(first, second), third)


@jitable
def outer(a: Vec, b: Vec) -> Vec:
    """The matrix a_i b_j."""
    return product(a, b, 1)


@jitable
def trace(tensor: Vec) -> Real:
    return tensor[0] + tensor[4] + tensor[8]


@jitable
def plus_identity(t: Vec, factor: Real) -> Vec:
    """t + factor I."""
    return vec(t[0] + factor, t[1], t[2], t[3], t[4] + factor, t[5], t[6], t[7], t[8] + factor)


@jitable
def cofactors_of(tensor: Vec) -> Vec:
    """det(A) A^-T."""
    a = part(tensor, 0, 3)
    b = part(tensor, 1, 3)
    c = part(tensor, 2, 3)
    return stacked(cross(b, c), cross(c, a), cross(a, b))


@jitable
def from_voigt(s: Vec) -> Vec:
    """The symmetric tensor with the entries xx, yy, zz, xy, yz and xz."""
    return vec(s[0], s[3], s[5], s[3], s[1], s[4], s[5], s[4], s[2])


@jitable
def to_voigt(t: Vec) -> Vec:
    """The entries xx, yy, zz, xy, yz and xz."""
    return vec(t[0], t[4], t[8], t[1], t[5], t[2])
