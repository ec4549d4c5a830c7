"""Whole decks, against CalculiX 2.23 and against the answers of a bar."""

import re

import numpy as np
import pytest

import numba_fem as fem
from decks import BAR, JOB, SOLID, heat, static, written
from samples import assert_close

# At node 27. The heat steps were run alone, since CalculiX would solve them on the deformed mesh.
MOVED = [
    [-2.272635e-4, 4.825493e-4, -3.283563e-4],
    [-8.416189e-4, 3.001970e-3, 6.060260e-4],
    [1.396789e-3, 2.538564e-3, 3.518127e-4],
]
TEMPERATURES = [38.09268, 45.17166]
FREQUENCIES = [3441.076, 3983.291, 7787.683]  # with C3D8 throughout


def run(folder, text, device="cpu"):
    return fem.read_deck(written(folder, text)).run(device)


def test_every_load_agrees_with_calculix(tmp_path, device):
    results = run(tmp_path, JOB[: JOB.rindex("*STEP")], device)
    for result, moved in zip(results[:3], MOVED, strict=True):
        assert_close(result.displacement[26], moved, 1e-6)
    assert_close([result.temperature[26] for result in results[3:]], TEMPERATURES, 1e-6)


def test_frequencies_and_their_range(tmp_path, device):
    ranged = "*STEP\n*FREQUENCY\n3, 3500., 5000.\n*END STEP\n"
    with pytest.warns(UserWarning, match="1 of the modes are below the range"):
        *_, every, some = run(tmp_path, JOB.replace("C3D8I", "C3D8") + ranged, device)
    assert_close(every.frequencies, FREQUENCIES, 1e-6)
    assert_close(some.frequencies, FREQUENCIES[1:2], 1e-6)
    assert_close(some.shapes, every.shapes[1:2], 1e-4)
    with pytest.raises(fem.InputError, match=r"line \d+: step 1 \(frequency\): none of the 2 lowest modes"):
        run(tmp_path, SOLID + "*STEP\n*FREQUENCY\n2, 1e9\n*END STEP\n", device)


def test_a_deck_as_people_save_it(tmp_path):
    clean = JOB[: JOB.rindex("*STEP")]
    saved = re.sub(r"\b(\d+)(?=, P\d)", r"00\1", clean.replace("Wall, 1, 3", "Wall, 1, 6, ").replace("11, 11,", "0, ,"))
    saved = saved.replace("9.81e4", "9.81D+4").replace("-1., 0., 0.,", "-1.,,,").replace(", STEADY", ",\nSTEADY")
    saved = saved.lower().replace("wall", "fixed").replace(", ", " ,\t").replace("\n", ",\r\n** 20 °C\r\n")
    for got, want in zip(run(tmp_path, b"\xef\xbb\xbf" + saved.encode("latin-1")), run(tmp_path, clean), strict=True):
        assert np.array_equal(got.reaction, want.reaction)


def test_what_cannot_change_the_answer_is_accepted(tmp_path):
    model = "*HEADING\nA bar\n*PREPRINT, ECHO=NO\n*AMPLITUDE, NAME=Unused\n0, 0, 1, 5\n*SPECIFIC HEAT\n1\n"
    step = """*STEP, NAME="Pull, hard", NLGEOM=NO, INC=100
A description
*STATIC, SOLVER=PARDISO
.1, 5.
*CONTROLS, PARAMETERS=FIELD
*RESTART, WRITE, FREQUENCY=0
*RADIATE, OP=NEW
*CLOAD
Right, 1, .25
Right, 4, 0
*NODE PRINT, NSET=Right
U
*END STEP
"""
    assert run(tmp_path, SOLID + model + step)[0].displacement[8, 0] == pytest.approx(2)


def test_c3d8r_bends_and_vibrates_as_in_calculix(tmp_path):
    bent = SOLID.replace("C3D8", "C3D8R").replace("*ELASTIC\n1, 0", "*ELASTIC\n1, .3") + static("*CLOAD\nRight, 3, 1")
    bent = bent.replace("*END STEP", "*TEMPERATURE\nAll, 1\n*END STEP")  # no strain, but through the internal forces
    with pytest.warns(UserWarning, match="one cell across"):
        result, modes = run(tmp_path, bent + "*STEP\n*FREQUENCY\n3\n*END STEP\n")
    assert modes.frequencies == pytest.approx([0.0248297, 0.0248297, 0.1348506], rel=1e-6)
    assert result.displacement[8, 2] == pytest.approx(354.1333, rel=1e-6)


def test_instances_have_their_own_sections_and_give_global_axes(tmp_path):
    parts = "".join(f"*Part, name={m}\n{BAR}*Solid Section, elset=Bar, material={m}\n,\n*End Part\n" for m in "AB")
    text = f"""{parts}*Assembly, name=Two
*Instance, name=Along x, part=A
*End Instance
*Instance, name=Along y, part=B
5, 0, 0
0, 0, 0, 0, 0, 1, 90
*End Instance
*End Assembly
*Material, name=A
*Elastic
1, 0
*Material, name=B
*Elastic
4, 0
*Boundary
"Along x".Left, ENCASTRE
"Along y".Left, PINNED
"""
    (result,) = run(tmp_path, text + static('*Dsload\n"Along x".Tip, P, -1\n*Dload\n"Along y".2, P4, -1'))
    assert_close(result.displacement[np.isin(result.mesh.node_ids, [9, 21])], [[2, 0, 0], [0, 0.5, 0]], 1e-9)


def test_a_load_on_a_mirrored_cell_stays_on_its_face(tmp_path):
    mirrored = SOLID.replace("2, 5, 9, 10, 6, 8, 12, 11, 7", "2, 5, 6, 10, 9, 8, 7, 11, 12")
    with pytest.warns(UserWarning, match="cell 2 is listed as its mirror image"):
        assert run(tmp_path, mirrored + static("*DLOAD\n2, P5, -1"))[0].displacement[8, 0] == pytest.approx(2)


def test_a_solver_is_kept_while_its_matrix_stays(tmp_path):
    moves = [static(f"*BOUNDARY\nRight, 1, 1, {value}") for value in (1, 3)]
    films = [heat(f"*FILM\n2, F4, {values}") for values in ("3, 1", "3, 1", "3, 2")]
    results = run(tmp_path, SOLID + static("") + "".join(moves + films))
    assert [result.setup_seconds > 0 for result in results] == [True, True, False, True, False, True]
    assert [result.displacement[8, 0] for result in results[:3]] == pytest.approx([0, 1, 3])


def test_the_repr_lists_the_steps(tmp_path):
    assert repr(fem.read_deck(written(tmp_path, JOB))).splitlines()[:2] == [
        "Deck job.inp: 27 nodes, 8 cells, 2 materials",
        "  step 1 (Faces, static): 27 held freedoms, 10 loaded freedoms, 9 pressed faces",
    ]


@pytest.mark.parametrize(
    ("kind", "nodes", "mirrored", "faces"),
    [
        ("C3D4", "9, 10, 12, 13", "9, 12, 10, 13", (4, 2)),
        ("C3D6", "9, 13, 10, 12, 14, 11", "9, 10, 13, 12, 11, 14", (3, 5)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*mirror image", "ignore:.*at 6 points")
def test_a_mirrored_tetrahedron_or_wedge_keeps_its_face_labels(tmp_path, kind, nodes, mirrored, faces):
    """The face lies in the plane y = 0, with an area of a half or one."""
    for row, face in zip((nodes, mirrored), faces, strict=True):
        nose = f"*NODE\n13, 3, 0, 0\n14, 3, 0, 1\n*ELEMENT, TYPE={kind}, ELSET=Bar\n3, {row}\n"
        (result,) = run(tmp_path, SOLID + nose + static(f"*DLOAD\n3, P{face}, 2"))
        assert_close(result.reaction.sum(axis=0), [0, -1 if kind == "C3D4" else -2, 0], 1e-9)


def test_an_expansion_may_have_directions_that_the_stiffness_has_not(tmp_path):
    free = SOLID.replace("Left, 1, 3", "Left, 1\n1, 2, 3\n2, 3").replace("ZERO=10\n1", "TYPE=ORTHO\n1, 2, 3")
    turned = free.replace("MATERIAL=Unit", "MATERIAL=Unit, ORIENTATION=O") + "*ORIENTATION, NAME=O\n0, 1, 0, 0, 0, 1\n"
    warm, pull = static("*TEMPERATURE\nAll, 2"), static("*TEMPERATURE, OP=NEW\n*CLOAD\nRight, 1, .25")
    warmed, pulled = run(tmp_path, turned.replace("*ELASTIC\n1, 0", "*ELASTIC\n1, .25") + warm + pull)
    assert_close(warmed.displacement[10], [6, 1, 2], 1e-9)
    assert_close(pulled.displacement[10], [2, -0.25, -0.25], 1e-9)


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ("*ELEMENT, TYPE=C3D6, ELSET=Bar\n3, 1, 5, 2, 4, 8, 3", "C3D6 is integrated at 6 points"),
        ("*MATERIAL, NAME=M\n*EXPANSION, TYPE=ANISO\n1, 1, 1, 1", "tensor components"),
        ("*MATERIAL, NAME=M\n*CONDUCTIVITY, TYPE=ANISO\n9, 2, 9, 1, 1, 3", "the order is k11, k22"),
        ("*TRANSFORM, NSET=Right, TYPE=C\n0, 0, 0, 1, 0, 0\n*BOUNDARY\n9, 1", "node 9 is on the axis"),
    ],
)
def test_what_the_programs_read_differently_gives_a_warning(tmp_path, cards, message):
    with pytest.warns(UserWarning, match=rf"line \d+: .*{message}"):
        fem.read_deck(written(tmp_path, f"{SOLID}{cards}\n{static('')}"))


def test_the_options_of_solve_reach_the_steps(tmp_path):
    deck = fem.read_deck(written(tmp_path, SOLID + static("*CLOAD\n12, 1, 1.\n")))
    assert deck.run("cpu", preconditioner="jacobi", dtype="float32")[0].solver == "Jacobi-CG in float32"
    with pytest.raises(fem.ConvergenceError, match=r"step 1.*max_iterations"):
        deck.run("cpu", preconditioner="jacobi", max_iterations=2)
