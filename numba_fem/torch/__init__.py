"""A solve as a differentiable PyTorch layer."""

from importlib.util import find_spec

from numba_fem.runtime.errors import how_to_install

if find_spec("torch") is None:
    raise ModuleNotFoundError(f"numba_fem.torch needs PyTorch: {how_to_install('torch')}", name="torch")

from numba_fem.torch.result import TensorResult
from numba_fem.torch.solve import Solve

__all__ = ["Solve", "TensorResult"]
