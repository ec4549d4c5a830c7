"""Finite elements on a CUDA GPU or the CPU, in Numba."""

from numba_fem.assembly.operators import assemble, assemble_matvec, matrix_free
from numba_fem.elements.materials import Conductive, Elastic, ElementMatrix
from numba_fem.mesh.box import box
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.reading import read_mesh
from numba_fem.runtime.errors import ConvergenceError, InputError
