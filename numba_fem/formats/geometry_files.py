"""Files that hold a shape, which has to be meshed before it can be solved."""

from pathlib import Path

_HOW_TO = 'see "From Gmsh to a stress plot", docs/gmsh.md'
_OPEN_CAD = {".step": "STEP", ".stp": "STEP", ".p21": "STEP", ".iges": "IGES", ".igs": "IGES", ".brep": "BREP"}
_OPEN_CAD |= {".brp": "BREP", ".xao": "XAO", ".geo": "Gmsh", ".geo_unrolled": "Gmsh"}
_OTHER_CAD = {".x_t", ".x_b", ".sat", ".sab", ".jt", ".3dm", ".dwg", ".dxf", ".fcstd", ".scad", ".f3d", ".scdoc"}
_OTHER_CAD |= {".sldprt", ".sldasm", ".catpart", ".catproduct", ".ipt", ".iam", ".prt", ".par", ".stpz"}
_SURFACES = {".stl", ".obj", ".ply", ".off", ".3mf", ".amf", ".gltf", ".glb", ".wrl", ".vrml", ".vtp"}


def how_to_mesh(path: Path) -> str | None:
    """Advice to follow "cannot read NAME: " if the suffix is that of a CAD or surface file, and otherwise None."""
    suffix = path.suffix.lower()
    if suffix in _OPEN_CAD:
        return f"it is {_OPEN_CAD[suffix]} geometry, not a mesh. Mesh it with Gmsh and read the .msh file: {_HOW_TO}"
    if suffix in _OTHER_CAD:
        return f"it is a CAD model, not a mesh. Export it as STEP, and mesh that with Gmsh: {_HOW_TO}"
    if suffix in _SURFACES:
        return f"it is a surface, with no solid cells. Fill it with Gmsh, as an STL file: {_HOW_TO}"
    return None
