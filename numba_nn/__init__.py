"""Neural-network inference on a CUDA GPU or the CPU, with no PyTorch."""

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.version import __version__ as __version__
from numba_nn.mlp.model import MLP
from numba_nn.ops.linear import linear

__all__ = ["MLP", "InputError", "linear"]
