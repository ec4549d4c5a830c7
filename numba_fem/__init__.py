"""Finite elements on a CUDA GPU or the CPU, with every kernel written in Numba."""

import typing as _typing

from numba_fem.importing import without_collections

if _typing.TYPE_CHECKING:
    from numba_fem.linalg.scipy_operator import Operator, StoredOperator

with without_collections():
    from numba_fem import tensor
    from numba_fem.analysis.buckling import buckling
    from numba_fem.analysis.compression import Compression, compress
    from numba_fem.analysis.conditions.at_nodes import Fixed, Force, HeatFlow, Temperature
    from numba_fem.analysis.conditions.bearing import Bearing
    from numba_fem.analysis.conditions.bolts import Preload
    from numba_fem.analysis.conditions.condition import Condition
    from numba_fem.analysis.conditions.constraints import Equation, Roller
    from numba_fem.analysis.conditions.frictionless import Frictionless
    from numba_fem.analysis.conditions.gap import Gap
    from numba_fem.analysis.conditions.in_cells import Gravity, Source, Spin, ThermalStrain
    from numba_fem.analysis.conditions.inertia_relief import InertiaRelief
    from numba_fem.analysis.conditions.masses import PointMass
    from numba_fem.analysis.conditions.on_faces import Film, Flux, Pressure, Traction
    from numba_fem.analysis.conditions.remote import RemoteLoad, RemoteSupport
    from numba_fem.analysis.conditions.springs import Spring
    from numba_fem.analysis.conditions.tie import Tie
    from numba_fem.analysis.design.design import Design
    from numba_fem.analysis.design.optimize import optimize
    from numba_fem.analysis.homogenize import homogenize
    from numba_fem.analysis.linear_system import LinearSystem
    from numba_fem.analysis.matrices import element_matrices, load_vector, mass_matrix
    from numba_fem.analysis.modal import modes
    from numba_fem.analysis.results.accuracy import ErrorEstimate
    from numba_fem.analysis.results.buckling import Buckling
    from numba_fem.analysis.results.effective import Effective
    from numba_fem.analysis.results.linearization import LinearizedStress
    from numba_fem.analysis.results.modes import Modes
    from numba_fem.analysis.results.nonlinear import NonlinearResult
    from numba_fem.analysis.results.points import Bolt, RemotePoint
    from numba_fem.analysis.results.result import Result
    from numba_fem.analysis.results.resultants import Resultant
    from numba_fem.analysis.solve import solve
    from numba_fem.analysis.solver import Solver
    from numba_fem.assembly.operators import assemble, assemble_matvec, matrix_free
    from numba_fem.deck.deck import Deck, read_deck
    from numba_fem.formats.images import Image, read_image
    from numba_fem.generators import box, rectangle
    from numba_fem.materials.axes import Cylindrical
    from numba_fem.materials.conductive import Conductive
    from numba_fem.materials.elastic import Anisotropic, Elastic, Orthotropic
    from numba_fem.materials.element_matrix import ElementMatrix
    from numba_fem.materials.hyperelastic import Hyperelastic, NeuralMaterial
    from numba_fem.materials.material import Material
    from numba_fem.materials.plastic import Creep, Plastic, RambergOsgood
    from numba_fem.materials.rubber import MooneyRivlin, NeoHookean, Ogden, Yeoh
    from numba_fem.materials.sections import Axisymmetric, PlaneStrain, PlaneStress
    from numba_fem.materials.temperature import ByTemperature
    from numba_fem.materials.user_material import UserMaterial
    from numba_fem.mesh.faces import Faces
    from numba_fem.mesh.files.reading import from_meshio, read_mesh
    from numba_fem.mesh.joining import join
    from numba_fem.mesh.loose import LooseParts
    from numba_fem.mesh.mesh import Mesh
    from numba_fem.mesh.part import Part
    from numba_fem.mesh.voxels import loose_parts, voxels
    from numba_fem.parallel.distribute import distribute
    from numba_fem.parallel.partition import Partition, partition
    from numba_fem.runtime.errors import ConvergenceError, InputError
    from numba_fem.runtime.version import __version__ as __version__

__all__ = [
    "Anisotropic",
    "Axisymmetric",
    "Bearing",
    "Bolt",
    "Buckling",
    "ByTemperature",
    "Compression",
    "Condition",
    "Conductive",
    "ConvergenceError",
    "Creep",
    "Cylindrical",
    "Deck",
    "Design",
    "Effective",
    "Elastic",
    "ElementMatrix",
    "Equation",
    "ErrorEstimate",
    "Faces",
    "Film",
    "Fixed",
    "Flux",
    "Force",
    "Frictionless",
    "Gap",
    "Gravity",
    "HeatFlow",
    "Hyperelastic",
    "Image",
    "InertiaRelief",
    "InputError",
    "LinearSystem",
    "LinearizedStress",
    "LooseParts",
    "Material",
    "Mesh",
    "Modes",
    "MooneyRivlin",
    "NeoHookean",
    "NeuralMaterial",
    "NonlinearResult",
    "Ogden",
    "Operator",
    "Orthotropic",
    "Part",
    "Partition",
    "PlaneStrain",
    "PlaneStress",
    "Plastic",
    "PointMass",
    "Preload",
    "Pressure",
    "RambergOsgood",
    "RemoteLoad",
    "RemotePoint",
    "RemoteSupport",
    "Result",
    "Resultant",
    "Roller",
    "Solver",
    "Source",
    "Spin",
    "Spring",
    "StoredOperator",
    "Temperature",
    "ThermalStrain",
    "Tie",
    "Traction",
    "UserMaterial",
    "Yeoh",
    "assemble",
    "assemble_matvec",
    "box",
    "buckling",
    "compress",
    "distribute",
    "element_matrices",
    "from_meshio",
    "homogenize",
    "join",
    "load_vector",
    "loose_parts",
    "mass_matrix",
    "matrix_free",
    "modes",
    "optimize",
    "partition",
    "read_deck",
    "read_image",
    "read_mesh",
    "rectangle",
    "solve",
    "tensor",
    "voxels",
]


if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The operators derive from SciPy's, which is slow to import. So is PyTorch, which is optional too."""
        if name == "torch":
            import importlib

            return importlib.import_module("numba_fem.torch")
        if name not in ("Operator", "StoredOperator"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from numba_fem.linalg import scipy_operator

        return getattr(scipy_operator, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
