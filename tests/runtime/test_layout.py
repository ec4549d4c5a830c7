"""A move to another version of Numba, or to numba-cuda's successor, should touch few files."""

from samples import ROOT
from test_architecture import imports


def test_only_the_compiler_imports_the_internals_of_numba():
    internals = {"core", "cuda", "np", "cpython"}
    users = {file for file, name in imports("numba_fem") if name[0] == "numba" and internals & set(name[1:2])}
    assert {file.parent for file in users} == {ROOT / "numba_fem/runtime/compiler"}
