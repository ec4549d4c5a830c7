"""Reading networks from files and from scikit-learn's models, and writing them. Nothing here unpickles."""

from numba_nn.mlp.formats.reading import read_network
from numba_nn.mlp.formats.saved import write_network
from numba_nn.mlp.formats.scikit import network_of_sklearn
from numba_nn.mlp.formats.unfolding import needs_float64

__all__ = ["needs_float64", "network_of_sklearn", "read_network", "write_network"]
