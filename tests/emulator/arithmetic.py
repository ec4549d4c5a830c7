"""What instructions compute, from arrays with an entry for each thread."""

import operator
from functools import cache

import numpy as np


@cache
def dtype_of(name):
    return np.dtype("u1" if name == "pred" else f"{'uuif'['busf'.index(name[0])]}{int(name[1:]) // 8}")


def _truncated_quotient(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _fused(a, b, c):
    wide = np.float64 if a.dtype == np.float32 else np.longdouble
    return a.astype(wide) * b + c


# Those whose operands all have the type of the result.
UNIFORM = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "fma": _fused,
    "div": _truncated_quotient,
    "rem": np.fmod,
    "rcp": lambda a: 1 / a,
    "ex2": np.exp2,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "copysign": lambda sign, size: np.copysign(size, sign),
    "neg": operator.neg,
    "abs": abs,
    "min": np.fmin,
    "max": np.fmax,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}


# What a modifier of cvt does to the value before it changes its type.
CONVERSIONS = {
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
    "sat": lambda a: np.fmin(np.fmax(a, 0), 1),
}


def compared(test, a, b):
    is_nan = (a != a) | (b != b)
    if test in ("num", "nan"):
        return is_nan == (test == "nan")
    ordered = getattr(operator, test[:2])(a, b) & ~is_nan
    return ordered | is_nan if test[2:] == "u" else ordered


def to_tf32(values):
    """To the nearest, with ties away from zero."""
    rounded = (values.view(np.uint32) + 0x1000) & np.uint32(0xFFFFE000)
    return np.where(np.isnan(values), np.uint32(0x7FFFE000), rounded)


def to_half(values, kind):
    """The bits of the nearest f16 or bf16, with ties to even."""
    if kind == "f16":
        rounded = values.astype(np.float16).view(np.uint16)
    else:
        exponents = np.maximum(np.frexp(values)[1], -125) - 8
        nearest = np.ldexp(np.rint(np.ldexp(values.astype(float), -exponents)), exponents)
        rounded = nearest.astype(np.float32).view(np.uint32) >> 16
    return np.where(np.isnan(values), 0x7FFF, rounded).astype(np.uint16)


def reals_in(words, kind):
    """The f16, bf16 or tf32 numbers that the words hold."""
    if kind == "tf32":
        return (words & np.uint32(0xFFFFE000)).view(np.float32)
    return words.view(np.float16) if kind == "f16" else (words.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def matrix_product(a, b, c, kind):
    """mma.sync m16n8k16 or m16n8k8. Each operand lists its registers, whose entries are whole warps' lanes."""
    lane = np.arange(32)
    group = lane // 4
    place = lane % 4
    per_word = 1 if kind == "tf32" else 2

    def entries(register):
        return reals_in(register, kind).reshape(-1, 32, per_word).transpose(2, 0, 1)

    left, right = (np.zeros((len(c[0]) // 32, rows, 8 * per_word)) for rows in (16, 8))
    for index, register in enumerate(a):
        for half, values in enumerate(entries(register)):
            left[:, group + 8 * (index % 2), (place + 4 * (index // 2)) * per_word + half] = values
    for index, register in enumerate(b):
        for half, values in enumerate(entries(register)):
            right[:, group, (place + 4 * index) * per_word + half] = values
    product = left @ right.swapaxes(1, 2)
    return [c[index] + product[:, group + 8 * (index // 2), 2 * place + index % 2].ravel() for index in range(4)]
