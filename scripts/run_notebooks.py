"""Runs notebooks in a Jupyter kernel and stores their outputs: those named, or else all of docs/notebooks/.

It needs `pip install nbclient ipykernel`. The tests run the same cells without Jupyter, and compare what they print.
"""

import base64
import json
import shutil
import subprocess
import sys
import tempfile
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

FOLDER = Path(__file__).parents[1] / "docs/notebooks"
PICTURE_WIDTH = 760


def shrunk(encoded: str) -> str:
    """A quarter of the bytes, since the pictures are kept in git."""
    picture = Image.open(BytesIO(base64.b64decode(encoded))).convert("RGB")
    saved = BytesIO()
    picture.thumbnail((PICTURE_WIDTH, picture.height), Image.Resampling.LANCZOS)
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(saved, "png", optimize=True)
    return base64.b64encode(saved.getvalue()).decode()


def tidied(outputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What was printed as one piece, then what was shown. Progress lines, which go to stderr, are dropped."""
    printed = "".join(line for output in outputs if output.get("name") == "stdout" for line in output["text"])
    stream = {"output_type": "stream", "name": "stdout", "text": printed.splitlines(keepends=True)}
    shown = [output for output in outputs if "data" in output]
    for output in shown:
        if "image/png" in output["data"]:
            output["data"]["image/png"] = shrunk(output["data"]["image/png"])
    return [stream, *shown] if printed else shown


def run(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:  # for the files that the cells write
        copy = Path(shutil.copy(path, folder))
        subprocess.run([sys.executable, "-m", "jupyter", "execute", "--inplace", copy], check=True)
        notebook = json.loads(copy.read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        cell["metadata"].pop("execution", None)
        if cell["cell_type"] == "code":
            cell["outputs"] = tidied(cell["outputs"])
    path.write_text(json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    for notebook in list(map(Path, sys.argv[1:])) or sorted(FOLDER.glob("*.ipynb")):
        run(notebook)
