"""What a mesh does not need cannot stop `read_mesh`, and what it needs is never skipped."""

import pytest

import numba_fem as fem
from decks import BAR, ELEMENTS, NODES, line_of, static, written

TET = "*NODE\n13, 3, 0, 0\n*ELEMENT, TYPE=C3D4\n3, 9, 13, 10, 12"
USER = "*USER ELEMENT, TYPE=U7, NODES=12, COORDINATES=3\n1, 2, 3\n"


@pytest.fixture
def read(tmp_path):
    return lambda text: fem.read_mesh(written(tmp_path, text))


def assert_is_the_bar(mesh):
    assert (mesh.node_count, mesh.cell_ids.tolist()) == (12, [1, 2])
    assert mesh.points.max(axis=0).tolist() == [2, 1, 1]
    assert mesh.nodes("Left").tolist() == [0, 1, 2, 3]
    assert len(mesh.faces("Tip")) == 1


@pytest.mark.parametrize(
    "added",
    [
        "*SUBMODEL, TYPE=NODE, INPUT=whole.frd\nLeft",
        "*INITIAL CONDITIONS, TYPE=TEMPERATURE, FILE=heat.odb",
        "*AMPLITUDE, NAME=A, INPUT=job.inp",
        "*EXPANSION TYPE=ISO, ZERO=0\n1e-5",
        "*CONTACT PAIR, TYPE=A, TYPE=B",
        "*----------",
        "* Node 9 is the tip",
        "* Part-1",
        "*PARAMETER\nthickness = 2 * 3",
        "*SURFACE, NAME=Die, TYPE=SEGMENTS, FILLET RADIUS=1\nSTART, 0, 0",
        static("*INCLUDE, INPUT=absent.inp\n9, 1, 1"),
        static("*INCLUDE"),
        static("*INCLUDE, INPUT=job.inp"),
        static("*TEMPERATURE, INPUT=absent.txt"),
        static("*NODE PRINT NSET=Left\nU\n*\n*1, 2\n3, 4\n*EL FILE, OUTPUT=2D, OUTPUT=3D"),
        static("*REFINE MESH, LIMIT=50\nS"),
        "*STEP INC=100\n*INCLUDE, INPUT=absent.inp\n*ENDSTEP ** of the first",
    ],
)
def test_cards_that_are_skipped(read, added):
    assert_is_the_bar(read(BAR + added))


@pytest.mark.parametrize(
    "cards",
    [
        "*NSET, NSET=Left\n9, 77",
        "*NSET, NSET=A, INPUT=absent.txt",
        "*NSET, NSET=A\n*INCLUDE, INPUT=absent.txt",
        "*ELSET, ELSET=A, INSTANCE=B\n1",
        "*SURFACE, NAME=Tip\n1, S9",
        "*NODE\n1, 9, 9, 9",
        "*NODE, INPUT=absent.txt",
        "*ELEMENT, TYPE=C3D13\n3, 1, 2, 3, 4, 5",
        "*NGEN\n1, 9",
        "*SYSTEM\nnone",
        "*END PART",
    ],
)
def test_a_broken_card_of_the_mesh_in_a_step_is_left_out_with_a_warning(read, cards):
    with pytest.warns(UserWarning, match=r"job\.inp, line \d+: .* left out"):
        mesh = read(BAR + static(f"*NSET, NSET=Probe\n9\n{cards}\n*ELSET, ELSET=Near\n1"))
    assert_is_the_bar(mesh)
    assert (mesh.nodes("Probe").tolist(), mesh.cell_sets["Near"].tolist()) == ([8], [0])


def test_a_surface_in_a_step_may_name_a_face_that_its_cell_lacks(read):
    with pytest.warns(UserWarning, match="no 5; the surface 'A' is left out"):
        assert list(read(f"{BAR}{TET}\n" + static("*SURFACE, NAME=A\n3, S5")).face_sets) == ["Tip"]


def test_sound_cards_of_the_mesh_in_a_step_are_read(read, tmp_path):
    written(tmp_path, "*NSET, NSET=Probe\n13\n*END STEP\n", "rest.inp")
    text = f"{BAR}*STEP\n{TET}\n*INCLUDE, INPUT=rest.inp\n"
    mesh = read(text)
    assert (mesh.cell_count, mesh.nodes("Probe").tolist()) == (3, [12])
    with pytest.raises(fem.InputError, match="no such file"):
        read(text + "*INCLUDE, INPUT=absent.inp\n")


@pytest.mark.parametrize(
    ("kind", "nodes", "labels"),
    [
        *((kind, "1, 9", [1, 9]) for kind in ("B31", "T3D2H", "SPRINGA", "GAPUNI", "JOINTC", "U1", "NOVEL")),
        *((kind, "9", [9]) for kind in ("MASS", "DCOUP3D", "HEATCAP", "PC3D")),
        *((kind, "1, 2, 7, 8", [1, 2, 7, 8]) for kind in ("S4R", "COH2D4", "GKAX4", "GK3D4L", "CINPE4", "ACIN3D4")),
        ("D", "0, 5, 9", [5, 9]),
        ("CONN3D2", " , 9", [9]),
        ("B32", "1, 5,\n2", [1, 2, 5]),
    ],
)
def test_elements_without_volume_may_be_in_sets_and_surfaces(read, kind, nodes, labels):
    mesh = read(
        f"""{BAR}*ELEMENT, TYPE={kind}, ELSET=Other, OFFSET=100
7, {nodes}
*ELSET, ELSET=Mixed
7, 2, Other
*NSET, NSET=Joints, ELSET=Other
*SURFACE, NAME=Edge, NO THICK
Other, EDGE
"""
    )
    assert_is_the_bar(mesh)
    assert mesh.cell_sets["Mixed"].tolist() == [1]
    assert mesh.node_ids[mesh.nodes("Joints")].tolist() == labels


@pytest.mark.parametrize(
    "cards",
    [
        f"{USER}*ELEMENT, TYPE=U7, ELSET=Own\n7, 3, 4, 5, 6, 7, 8,\n1, 2, 9, 10, 11, 12",
        "*ELEMENT, TYPE=Z1, FILE=gearbox, ELSET=Own\n7, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 1, 2, 3,\n1, 2",
    ],
)
def test_user_elements_and_substructures_that_may_have_a_volume_give_a_warning(read, cards):
    with pytest.warns(UserWarning, match="enough nodes for a volume"):
        mesh = read(f"{BAR}{cards}\n*NSET, NSET=Joints, ELSET=Own\n")
    assert_is_the_bar(mesh)
    assert len(mesh.nodes("Joints")) == 12


def test_elements_of_the_assembly_may_join_instances(read):
    mesh = read(
        f"*PART, NAME=P\n{BAR}*END PART\n*ASSEMBLY\n*INSTANCE, NAME=I, PART=P\n*END INSTANCE\n*NODE\n1, 5, 0, 0\n"
        "*ELEMENT, TYPE=SPRING2, ELSET=Links\n1, I.9, 1\n*ELEMENT, TYPE=MASS\n1, 1\n"
        "*NSET, NSET=Joints, ELSET=Links\n*END ASSEMBLY\n"
    )
    assert mesh.node_sets["Joints"].tolist() == [8, 12]


def test_a_part_without_an_instance_may_have_any_elements(read):
    spare = "*PART, NAME=Spare\n*ELEMENT, TYPE=C3D13\n1, 1, 2, 3, 4, 5\n*END PART\n"
    assert read(f"{spare}*PART, NAME=P\n{BAR}*END PART\n*INSTANCE, NAME=I, PART=P\n*END INSTANCE\n").cell_count == 2


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("*ELEMENT, TYPE=S3\n7, 1, 2, 77\n*ELSET, ELSET=A\n7, 1", "no node 77; .* left out"),
        ("*ELEMENT, TYPE=B31, ELSET=Beams\n<label>, 1, 2\n*ELSET, ELSET=A\nBeams, 1", "whole number .* left out"),
        ("*ELEMENT, TYPE=B31, INPUT=absent.txt\n*ELSET, ELSET=A\n7", "no element 7; .* left out"),
        ("*SURFACE, NAME=A, COMBINE=UNION\nTip, Tip", "'COMBINE' .* left out"),
        ("*SURFACE, NAME=A, TYPE=CUTTING SURFACE\n0, 0, 0, 1, 0, 0\nBar", "CUTTINGSURFACE .* left out"),
        ("*SURFACE, NAME=A\nBar, interior", "'INTERIOR'; .* left out"),
        ("*NSET, NSET=Left, FREQUENCY=100\n1", "'FREQUENCY' of .* is ignored"),
    ],
)
def test_faults_that_leave_the_solids_whole_give_a_warning(read, added, message):
    with pytest.warns(UserWarning, match=message):
        assert_is_the_bar(read(BAR + added))


def test_a_broken_card_of_shells_costs_only_its_own_face_set(read):
    shells = "*ELEMENT, TYPE=S4, ELSET=Broken\n7, 1, 2, 3\n*ELEMENT, TYPE=S4, ELSET=Cap\n8, 9, 10, 11, 12\n"
    with pytest.warns(UserWarning, match="3 of its 4 nodes"):
        assert list(read(NODES + ELEMENTS + shells).face_sets) == ["Cap"]


@pytest.mark.parametrize(
    ("added", "marker", "message"),
    [
        *(
            (f"*ELEMENT, TYPE={kind}\n3, 1, 2, 3, 4, 5, 6, 7, 8", kind, f"type {kind} are not supported")
            for kind in ("SC8R", "COH3D8", "GK3D8", "CIN3D8", "UNKNOWN8")
        ),
        ("*ELEMENT, TYPE=C3D13\n3, 1, 2,\n3, 4, 5", "C3D13", "not supported"),
        ("*ELEMENT, TYPE=C3D4, INPUT=absent.txt", "absent", "no such file"),
        ("*ELEMENT, TYPE=COH3D8, INPUT=absent.txt", "absent", "type COH3D8"),
        ("*ELEMENT, TYPE=B31, TYPE=C3D4\n3, 1, 2, 4, 5", "B31", "gives TYPE twice"),
        ("*ELEMENT, TYPE=B31\n2, 1, 9", "2, 1, 9", "already defined"),
        ("*ELEMNT, TYPE=C3D4\n3, 1, 2, 4, 5", "ELEMNT", "looks like one of the mesh"),
        ("*SYSTEM ** of the arm\n1, 0, 0", "SYSTEM", "looks like one of the mesh"),
        ("*IMPERF, FILE=modes", "IMPERF", "looks like one of the mesh"),
        ("*ELEMENT, TYPE=C3D4\n*---\n3, 1, 2, 4, 5", "*---", "no keyword line"),
        ("*NSET, NSET=A, GENRATE\n1, 4", "GENRATE", "'GENRATE' of"),
        ("* Step 2: the map\n*NMAP, NSET=All", "NMAP", "the mesh would be wrong"),
        *(
            (f"{static('')}*{keyword}", keyword, "the mesh would be wrong")
            for keyword in ("NFILL", "NCOPY", "ELGEN", "IMPERFECTION, INPUT=a.txt", "PARAMETER SHAPE VARIATION")
        ),
    ],
)
def test_what_the_mesh_needs_is_refused_and_not_skipped(read, added, marker, message):
    with pytest.raises(fem.InputError, match=f"{line_of(BAR + added, marker)}.*{message}"):
        read(BAR + added)
