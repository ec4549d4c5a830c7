"""The pages and notebooks of the manual, and what their examples need."""

import json
import re

import pytest

from checkpoints import TRAINED, TRAINED_LLAMA, require_trained
from samples import ROOT, require_gmsh

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "docs/notebooks").glob("*.ipynb"))
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def cells(notebook, kind):
    return [cell for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == kind]


def markdown(path):
    if path in NOTEBOOKS:
        return "\n\n".join("".join(cell["source"]) for cell in cells(path, "markdown"))
    return path.read_text(encoding="utf-8")


def blocks(path, language):
    return [code for name, code in FENCED.findall(markdown(path)) if name == language]


def require_what_it_uses(code, request):
    for name in TRAINED, TRAINED_LLAMA:
        if name in code:
            require_trained(name)
    if "import torch" in code:
        pytest.importorskip("torch")
    if "import gmsh" in code:
        require_gmsh()
    if 'device="cuda"' in code:
        request.getfixturevalue("gpu")
