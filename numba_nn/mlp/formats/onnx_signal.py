"""What a value in an ONNX graph is, as a function of the graph's input."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats.folding import Affine
from numba_nn.mlp.formats.formulas import Formula, Z
from numba_nn.mlp.formats.onnx_file import OPEN, OnnxNode

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Refusal:
    """A value that no MLP computes. That is an error only if the chosen output needs it."""

    node: OnnxNode
    reason: str


@dataclass(frozen=True)
class Decision:
    """A class or an action, chosen by these scores."""

    scores: Affine


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor with the same features for each sample. They are in row-major order in `features`."""

    shape: Shape
    sample_shape: Shape  # the same, with 1 on the axes that count samples
    features: Affine | Refusal
    # Entry by entry, what it is in terms of earlier features. The steps of a spelled-out activation are only that.
    spellings: Mapping[Affine, Formula] = field(default_factory=dict)
    tolerance: float = 1e-5  # of their coefficients

    @property
    def width(self) -> int:
        return math.prod(self.sample_shape)

    @property
    def places(self) -> NDArray[np.int64]:
        """The index in `features` of each entry of a sample."""
        return np.arange(self.width).reshape(self.sample_shape)

    def formulas(self) -> dict[Affine, Formula]:
        """Returns its spellings, and last what it is in terms of its own features."""
        return {**self.spellings, **({self.features: Z} if isinstance(self.features, Affine) else {})}

    def counts_samples(self, axis: int) -> bool:
        return self.shape[axis] != self.sample_shape[axis]

    def mapped(self, function: Callable[[Affine], Affine]) -> Affine | Refusal:
        return self.features if isinstance(self.features, Refusal) else function(self.features)

    def require_features(self, axes: list[int]) -> None:
        """Requires that these axes hold all the features of one sample, and nothing else."""
        if any(map(self.counts_samples, axes)) or math.prod(self.shape[axis] for axis in axes) != self.width:
            raise InputError(f"with axis {axes[0]} it is not over the features of each sample")


def shown(shape: Shape) -> str:
    """Formats a shape for a message, with ? for an open size."""
    return str(tuple(size if size < OPEN else "?" for size in shape)).replace("'", "")


def refusal_among(operands: Iterable[Any]) -> Refusal | None:
    """Returns the refusal of the first signal that has one. Such a signal still has a shape, so later nodes go on."""
    features = (operand.features for operand in operands if isinstance(operand, Signal))
    return next((each for each in features if isinstance(each, Refusal)), None)


def require_constants(*operands: Any) -> None:
    if any(isinstance(operand, Signal) for operand in operands):
        raise InputError("it joins two computed values, which may only be added or concatenated")
