"""Writes docs/api.md from the docstrings of the names that tests/public_api.py lists."""

import inspect
import re
import runpy
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"
API = runpy.run_path(str(ROOT / "tests/public_api.py"))

INTRODUCTION = """\
# API reference

These are all the public names, and other members may change. `scripts/write_api_page.py` writes this page from the
docstrings. `help(name)` has the same text, and for most calls an example.

`fem` is `numba_fem`, `nn` is `numba_nn`, and `runtime` is `numba_fem.runtime`. Whatever computes takes
[`device=`](install.md#choosing-a-device). A class that is shown with no arguments is one that calls return, or a base.
"""
SHORT_NAMES = {"numba_fem.runtime": "runtime", "numba_fem": "fem", "numba_nn": "nn"}
# Each topic's page, and its names in the order of reading.
TOPICS = {
    "Meshes": ("meshes.md", "fem", "Mesh box rectangle read_mesh from_meshio join Faces"),
    "Materials": (
        "models.md#materials",
        "fem",
        "Elastic Conductive Orthotropic Anisotropic Cylindrical ElementMatrix Material",
    ),
    "Tensors": (
        "user-materials.md",
        "fem",
        "tensor " + " ".join(f"tensor.{name}" for name in API["fem"].tensor.__all__),
    ),
    "Sections": ("plane.md", "fem", "PlaneStress PlaneStrain Axisymmetric"),
    "Conditions": (
        "models.md#supports-and-loads",
        "fem",
        "Fixed Roller Equation Gap Force Traction Pressure Gravity Spin ThermalStrain "
        "Temperature HeatFlow Flux Film Source Condition",
    ),
    "Assemblies": (
        "assemblies.md",
        "fem",
        "Tie RemoteLoad RemoteSupport RemotePoint Bearing Frictionless Preload Bolt Spring PointMass InertiaRelief",
    ),
    "Analyses": ("solving.md", "fem", "solve Solver Result NonlinearResult modes Modes buckling Buckling"),
    "Tools for results": ("results.md", "fem", "ErrorEstimate Resultant LinearizedStress"),
    "Gradients": ("gradients.md", "fem", "torch.Solve torch.TensorResult"),
    "Decks": ("decks.md", "fem", "read_deck Deck"),
    "Operators": (
        "operators.md",
        "fem",
        "assemble_matvec matrix_free assemble mass_matrix load_vector element_matrices "
        "Operator StoredOperator LinearSystem",
    ),
    "Images": (
        "voxels.md",
        "fem",
        "voxels read_image Image loose_parts LooseParts compress Compression homogenize Effective",
    ),
    "Designs": ("design.md", "fem", "optimize Design"),
    "Several ranks": ("mpi.md", "fem", "distribute Part partition Partition"),
    "Errors": ("solving.md#errors", "fem", "InputError ConvergenceError"),
    "MLPs": ("networks.md", "nn", "MLP Linear LayerNorm RMSNorm Residual"),
    "Language models": ("language-models.md", "nn", "Llama GPT2 Conversation Tokenizer"),
    "Operations": (
        "networks.md#single-operations",
        "nn",
        "linear residual layer_norm rms_norm softmax gelu embed unembed rope attention",
    ),
    "Host memory": ("operators.md#host-memory", "runtime", "HostBuffer double"),
    "Capture and replay": ("replay.md", "runtime", "capture replay Replayed"),
}
LISTED = {f"{module}.{name}" for _, module, listed in TOPICS.values() for name in listed.split()}
FAMILIES = "Materials", "Conditions"  # they end with a base class, and also get its subclasses that are not listed
PROTOCOLS = {
    "__call__": "self{}",
    "__enter__": "with self",
    "__getitem__": "self[index]",
    "__iter__": "iter(self)",
    "__len__": "len(self)",
    "__matmul__": "self @ x",
}


def shortened(name: str) -> str:
    return re.sub("|".join(SHORT_NAMES), lambda found: SHORT_NAMES[found[0]], name, count=1)


def paragraphs(value: Any) -> list[str]:
    """Without the examples."""
    found = (inspect.getdoc(value) or "").split("\n\n")
    return [" ".join(text.split()) for text in found if text and not text.startswith((">>>", " "))]


def usage(kind: type, name: str) -> str:
    value = getattr(kind, name)
    parameters = API["_parameters"](value) if callable(value) else ""
    if name in PROTOCOLS:
        return PROTOCOLS[name].replace("self", kind.__name__.lower()).format(parameters)
    return f"{kind.__name__}." * inspect.ismethod(value) + name + parameters


def member_lines(kind: type) -> Iterator[str]:
    """Plain attributes have no docstring: that of their class describes them."""
    attributes = []
    described = []
    for name in sorted(API["members"](kind), key=lambda name: name.startswith("_")):
        value = getattr(kind, name, None)
        if callable(value) or isinstance(value, property | cached_property):
            described.append(f"- `{usage(kind, name)}`: {' '.join(paragraphs(value))}".removesuffix(": "))
        else:
            attributes.append(f"`{name}`")
    if attributes:
        yield f"Attributes: {', '.join(attributes)}."
    if described:
        yield "\n".join(described)


def entry(name: str, value: Any, calls: set[str], aliases: list[str]) -> Iterator[str]:
    yield f"### {name}"
    yield from (f"`{call}`" for call in calls if call.startswith(name + "(") and call.endswith(")"))
    yield from paragraphs(value)
    if aliases:
        yield f"The same class as {' and '.join(f'`{alias}`' for alias in aliases)}."
    if inspect.isclass(value):
        base = next((line for line in calls if line.startswith(f"{name} derives from ")), None)
        if base and not base.endswith(("Condition", "Material")):  # as all of their topics do
            yield f"It derives from `{base.split()[-1]}`."
        yield from member_lines(value)


def page() -> str:
    exported = {shortened(name): value for name, value in API["exported"]().items()}
    nested = {shortened(name): value for name, value in API["NESTED"].items()}
    calls = {shortened(line) for line in API["_python_lines"]()}
    index = ["| Topic | Names |", "| --- | --- |"]
    body = []
    left = set(exported)
    for topic, (manual, module, listed) in TOPICS.items():
        names = [f"{module}.{name}" for name in listed.split()]
        if topic in FAMILIES:
            base = exported[names[-1]]
            members = [name for name, value in exported.items() if isinstance(value, type) and issubclass(value, base)]
            names[-1:-1] = [name for name in members if name not in LISTED]
        anchors = [f"[`{name.split('.')[-1]}`](#{anchor(name, names)})" for name in names]
        index.append(f"| {topic} | {', '.join(anchors)} |")
        body += [f"## {topic}", f"[The manual]({manual}) has more."]
        for name in names:
            aliases = [other for other, value in exported.items() if value is exported[name] and other != name]
            body += entry(name, exported[name], calls, aliases)
            left -= {name, *aliases}
            for inner in (inner for inner in nested if re.match(rf"{name}\W", inner)):
                body += entry(inner, nested[inner], set(), [])
    if left:
        raise SystemExit(f"add these to TOPICS: {', '.join(sorted(left))}")
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(index), *body]) + "\n"


def anchor(name: str, names: list[str]) -> str:
    """Headings that differ only in case, as `modes` and `Modes` do, are numbered."""
    earlier = sum(other.lower() == name.lower() for other in names[: names.index(name)])
    return name.lower().replace(".", "") + (f"-{earlier}" if earlier else "")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
