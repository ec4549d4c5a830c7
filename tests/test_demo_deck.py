import runpy

import numpy as np

import numba_fem as fem
from samples import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts/make_demo_deck.py"))


def test_the_bundled_deck_is_what_the_script_writes():
    folder = ROOT / "numba_fem/deck"
    assert (folder / "bracket.inp").read_text() == SCRIPT["DECK"]
    assert (folder / "bracket_mesh.inp").read_text().splitlines() == SCRIPT["mesh_cards"](*SCRIPT["pillow_block"]())


def test_the_patches_join_into_one_solid_with_three_holes():
    faces = fem.Mesh(*SCRIPT["pillow_block"]()).faces()
    edges = np.sort(np.stack([faces.corners, np.roll(faces.corners, 1, axis=1)], axis=2).reshape(-1, 2), axis=1)
    assert len(faces.nodes) - len(np.unique(edges, axis=0)) + len(faces) == 2 - 2 * 3  # Euler's formula
