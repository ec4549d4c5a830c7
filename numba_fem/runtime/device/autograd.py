"""Linear maps in PyTorch's graph of gradients. Only a caller's tensor leads here, so PyTorch is loaded already."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.runtime.errors import InputError

LinearMap = Callable[[Any], Any]


def through_autograd(product: LinearMap, transposed: LinearMap, x: Any) -> Any:
    """product(x) for a tensor that requires gradients. Both maps must take such tensors too, for higher derivatives."""
    return _function().apply(x, product, transposed)


def for_writing_out(x: Any) -> Any:
    """A tensor that requires gradients, for a call with `out`. As in PyTorch, they must be switched off."""
    if sys.modules["torch"].is_grad_enabled():
        raise InputError("x requires gradients, and a call with out passes none: leave out `out`, or pass x.detach()")
    return x.detach()


@cache
def _function() -> Any:
    base: Any = sys.modules["torch"].autograd.Function

    class LinearFunction(base):
        @staticmethod
        def forward(x: Any, product: LinearMap, transposed: LinearMap) -> Any:
            result = product(x.detach())
            return result.detach()  # a view of another tensor could not be changed in place

        @staticmethod
        def setup_context(context: Any, inputs: tuple[Any, LinearMap, LinearMap], output: Any) -> None:
            _, _, context.transposed = inputs

        @staticmethod
        def backward(context: Any, gradient: Any) -> tuple[Any, None, None]:
            return context.transposed(gradient.resolve_neg()), None, None

    return LinearFunction
