"""Affine maps composed in float64, so that scaling, shifting and selecting features end up in a network's weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.runtime.device.cpu import CPU

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class FoldedLayer:
    """h = activation(z), or norm(z), or z + skip, for the pre-activation z."""

    preactivation: Affine
    activation: str = "identity"
    norm: str | None = None
    eps: float = 0.0
    skip: Affine | None = None
    parts: tuple[Affine, ...] = ()  # if h is their concatenation, so that a dense layer can read each where it is

    def operands(self) -> list[Affine]:
        return [self.skip, self.preactivation] if self.skip else [self.preactivation]

    def output(self) -> Affine:
        z = self.preactivation
        name = z.name if z.name.startswith("after ") else f"after {z.name}"
        return Affine(name=name, source=self, weight=_diagonal(np.ones(z.width)), bias=np.zeros(z.width))


@dataclass(frozen=True, eq=False, repr=False)
class Affine:
    """weight @ h + bias, where h is the output of `source`, or else the network's input.

    The weight is a sparse array until a dense layer is part of it.
    """

    name: str
    source: FoldedLayer | None
    weight: Any
    bias: Vector
    mean: Vector | None = None  # what was subtracted from the input before a dense layer

    @staticmethod
    def of_input(width: int) -> Affine:
        return Affine(name="input", source=None, weight=_diagonal(np.ones(width)), bias=np.zeros(width))

    @property
    def width(self) -> int:
        return len(self.bias)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.weight, np.ndarray)

    @property
    def is_diagonal(self) -> bool:
        weight = self.weight
        if self.is_dense or weight.shape[0] != weight.shape[1]:
            return False
        return bool(weight.count_nonzero() == np.count_nonzero(weight.diagonal()))

    @property
    def is_identity(self) -> bool:
        return not self.is_dense and _is_identity(self.weight) and not self.bias.any()

    def is_output_of(self, activation: str) -> bool:
        """Tells whether it is the unchanged output of a layer with this activation."""
        return self.source is not None and self.source.activation == activation and self.is_identity

    def operands(self) -> list[FoldedLayer]:
        return [self.source] if self.source else []

    def nodes(self) -> list[Affine | FoldedLayer]:
        """Returns itself and all that leads to it, each after its operands. One branch ends before the next begins."""
        found: dict[Affine | FoldedLayer, None] = {}
        path: list[Affine | FoldedLayer] = [self]
        while path:
            if operand := next((each for each in path[-1].operands() if each not in found), None):
                path.append(operand)
            else:
                found[path.pop()] = None
        return list(found)

    def matrix(self) -> NDArray[Any]:
        if self.is_dense:
            return self.weight
        require_memory(*self.weight.shape)
        return self.weight.toarray()

    def input_mean(self) -> Vector | None:
        """Returns the input that the scaling before the first layer sends to zero."""
        if self.source or self.is_dense or not self.bias.any():
            return self.mean
        squares = self.weight.power(2).sum(axis=0)
        return -(self.bias @ self.weight) / np.where(squares, squares, 1)

    def shifted(self, shift: ArrayLike) -> Affine:
        return replace(self, bias=self.bias + np.asarray(shift, np.float64))

    def scaled(self, scale: ArrayLike) -> Affine:
        factors = np.broadcast_to(np.asarray(scale, np.float64), self.width)
        return self if (factors == 1).all() else self._mixed(_diagonal(factors))

    def picked(self, indices: ArrayLike) -> Affine:
        rows = np.ravel(indices)
        if np.array_equal(rows, np.arange(self.width)):
            return self
        self._require_memory(len(rows))
        return replace(self, weight=self.weight[rows], bias=self.bias[rows])

    def summed(self) -> Affine:
        from scipy import sparse

        return self._mixed(sparse.csr_array(np.ones((1, self.width))))

    def plus(self, other: Affine) -> Affine:
        if other.source is not self.source:
            # The step of a sum can also scale one of its terms.
            is_scaled = self.is_diagonal and not self.is_identity
            z, skip = (self, other) if is_scaled else (other, self)
            return FoldedLayer(preactivation=z, skip=skip).output()
        mean = _common_mean([self, other])
        return replace(self, weight=self.weight + other.weight, bias=self.bias + other.bias, mean=mean)

    def through(self, name: str, weight: NDArray[Any]) -> Affine:
        """Applies a dense layer whose weight is (out, in). Two dense layers in a row are not merged."""
        whole = self._through(name, weight)
        if self.is_dense or not self.source or not self.source.parts:
            return whole
        parts = self.source.parts
        blocks = np.split(whole.weight, np.cumsum([part.width for part in parts[:-1]]), axis=1)
        terms = [part._through(name, block) for part, block in zip(parts, blocks, strict=True)]
        return reduce(Affine.plus, [terms[0].shifted(whole.bias), *terms[1:]])

    def activated(self, activation: str) -> Affine:
        return FoldedLayer(preactivation=self, activation=activation).output()

    def normalised(self, norm: str, eps: float) -> Affine:
        return FoldedLayer(preactivation=self, norm=norm, eps=eps).output()

    def _through(self, name: str, weight: NDArray[Any]) -> Affine:
        before = self.activated("identity") if self.is_dense else self
        require_memory(len(weight), max(before.weight.shape))
        bias = weight @ before.bias if before.bias.any() else np.zeros(len(weight))
        if not _is_identity(before.weight):  # a large weight is slow to copy
            weight = weight @ before.weight
        return Affine(name=name, source=before.source, weight=weight, bias=bias, mean=before.input_mean())

    def _mixed(self, matrix: Any) -> Affine:
        self._require_memory(matrix.shape[0])
        return replace(self, weight=matrix @ self.weight, bias=matrix @ self.bias)

    def _require_memory(self, rows: int) -> None:
        require_memory(rows, self.weight.shape[1] if self.is_dense else 4)


def stacked(parts: Sequence[Affine]) -> Affine:
    """Concatenates the features of the parts."""
    from scipy import sparse

    if any(part.source is not parts[0].source for part in parts):
        return _concatenated(parts)
    mean = _common_mean(parts)
    bias = np.concatenate([part.bias for part in parts])
    if any(part.is_dense for part in parts):
        require_memory(len(bias), parts[0].weight.shape[1])
        weight = np.vstack([part.matrix() for part in parts])
    else:
        weight = sparse.csr_array(sparse.vstack([part.weight for part in parts]))
    return replace(parts[0], weight=weight, bias=bias, mean=mean)


def _concatenated(parts: Sequence[Affine]) -> Affine:
    """Adds parts that have different sources, each padded with zeros."""
    from scipy import sparse

    flat: list[Affine] = []
    for part in parts:
        flat += part.source.parts if part.source and part.source.parts and part.is_identity else [part]
    *starts, width = np.cumsum([0, *(part.width for part in flat)])
    identity = sparse.csc_array(_diagonal(np.ones(width)))
    placings = (identity[:, start : start + part.width].tocsr() for start, part in zip(starts, flat, strict=True))
    total = reduce(Affine.plus, map(Affine._mixed, flat, placings))
    assert total.source
    return replace(total.source, parts=tuple(flat)).output()


def _common_mean(parts: Sequence[Affine]) -> Vector | None:
    means = [mean for mean in map(Affine.input_mean, parts) if mean is not None]
    if not means or not any(part.is_dense for part in parts):
        return None
    return np.sum(means, axis=0) / np.maximum(np.count_nonzero(means, axis=0), 1)


def _diagonal(entries: Vector) -> Any:
    from scipy import sparse

    places = np.arange(len(entries) + 1)
    return sparse.csr_array((np.array(entries), places[:-1], places), shape=(len(entries), len(entries)))


def _is_identity(weight: Any) -> bool:
    return bool(weight.shape[0] == weight.shape[1] == weight.nnz and (weight.diagonal() == 1).all())


def require_memory(rows: int, columns: int) -> None:
    CPU.require(16 * rows * columns, f"a layer of {rows:,} x {columns:,} weights")
