"""The notebooks' cells, in this process. scripts/run_notebooks.py runs them in Jupyter, and stores their outputs."""

import ast

import matplotlib.pyplot as plt
import numba
import pytest

from manual import NOTEBOOKS, cells, require_what_it_uses
from numba_fem.runtime.compiler import toolchain

each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.stem)


def run_cell(source, names):
    """As Jupyter does, it shows the last expression."""
    statements = ast.parse(source).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else ast.parse("None").body[0].value
    exec(compile(ast.Module(statements, []), "<cell>", "exec"), names)
    shown = eval(compile(ast.Expression(last), "<cell>", "eval"), names)
    getattr(shown, "_repr_png_", shown.__repr__)()
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@each_notebook
def test_cells_run_and_print_what_is_stored(notebook, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    code, names = cells(notebook, "code"), {"__name__": "__main__"}
    require_what_it_uses("".join(line for cell in code for line in cell["source"]), request)
    for cell in code:
        run_cell("".join(cell["source"]), names)
        printed, stored = capsys.readouterr().out, [output.get("text", []) for output in cell["outputs"]]
        if "output-varies" not in cell["metadata"].get("tags", ()):
            assert printed == "".join(map("".join, stored))
    if notebook.stem == "mlp-in-a-kernel":  # without a GPU, the notebook only defines its kernel
        signature = numba.float64[:, ::1], numba.float64[::1]
        assert toolchain.to_ptx(names["settle_on_gpu"].py_func, signature, (8, 0), (64,))


@each_notebook
def test_it_was_stored_small_after_one_whole_run(notebook):
    code, text = cells(notebook, "code"), notebook.read_text(encoding="utf-8")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert "image/png" in text
    assert len(text) < 200_000
