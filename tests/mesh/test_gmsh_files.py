import struct

import numpy as np
import pytest

import numba_fem as fem
from sample_files import LEFT, MIDDLE, PAIR, assert_is_the_pair, lines, listed, words, written

TAGS = 7 + 10**6 * np.arange(12)
NAMES = '$PhysicalNames\n3\n2 1 "left side"\n3 1 "stål"\n2 2 "middle"\n$EndPhysicalNames\n'
# A label, a type, a physical group, and nodes. Cell 20 is in two groups, and cell 30 in none.
ELEMENTS = [(1, 15, 1, [2]), (2, 3, 1, LEFT), (3, 3, 2, MIDDLE[::-1])]
ELEMENTS += [(20, 5, 1, PAIR.cells[0]), (21, 5, 4, PAIR.cells[0]), (30, 5, 0, PAIR.cells[1])]


def section(name, body):
    return f"${name}\n".encode() + body + f"\n$End{name}\n".encode()


def header(version, order):
    one = b"\n" + struct.pack(f"{order}i", 1) if order else b""
    return section("MeshFormat", f"{version} {int(bool(order))} 8".encode() + one) + NAMES.encode()


def packed(order, form, *values):
    flat = [value for part in values for value in np.ravel(part).tolist()]
    return struct.pack(order + form, *flat) if order else (" ".join(map(str, flat)) + "\n").encode()


def version2(order=None, elements=ELEMENTS):
    nodes = b"".join(packed(order, "i3d", *row) for row in zip(TAGS, PAIR.points, strict=True))
    rows = b"".join(
        packed(order, f"{6 + len(nodes)}i", code, 1, 2, label, group, 9, TAGS[nodes])
        if order
        else packed(order, "", label, code, 2, group, 9, TAGS[nodes])
        for label, code, group, nodes in elements
    )
    return header(2.2, order) + section("Nodes", b"12\n" + nodes) + section("Elements", b"%d\n" % len(elements) + rows)


def version4(order=None):
    entities = packed(order, "4Qi3dQi", 1, 0, 2, 2, 1, [0] * 3, 1, 1)
    for tag, groups in (1, [1]), (2, [-2]), (1, [1, 4]), (2, []):
        entities += packed(order, f"i6dQ{len(groups)}iQ", tag, [0] * 6, len(groups), groups, 0)
    nodes = packed(order, "4Q", 2, 12, TAGS[0], TAGS[-1])
    nodes += packed(order, "3iQ2Q10d", 2, 1, 1, 2, TAGS[:2], np.column_stack([PAIR.points[:2], [[0.5, 0.5]] * 2]))
    nodes += packed(order, "3iQ10Q30d", 3, 1, 0, 10, TAGS[2:], PAIR.points[2:])
    elements = packed(order, "4Q", 5, 5, 1, 30)
    blocks = [(0, 1, 15, 1, [2]), (2, 1, 3, 2, LEFT), (2, 2, 3, 3, MIDDLE)]
    for *head, label, corners in [*blocks, (3, 1, 5, 20, PAIR.cells[0]), (3, 2, 5, 30, PAIR.cells[1])]:
        elements += packed(order, f"3i{2 + len(corners)}Q", head, 1, label, TAGS[corners])
    numbers = section("Entities", entities) + section("Nodes", nodes) + section("Elements", elements)
    return header(4.1, order) + section("Comments", b"$Nodes") + b"a remark\n" + numbers


@pytest.mark.parametrize("order", [None, "<", ">"])
@pytest.mark.parametrize("version", [version2, version4])
def test_groups_and_labels_survive(tmp_path, version, order):
    mesh = fem.read_mesh(written(tmp_path / "a.msh", version(order)))
    assert_is_the_pair(mesh)
    assert np.array_equal(mesh.node_ids, TAGS)
    assert mesh.cell_ids.tolist() == [20, 30]
    assert listed(mesh.cell_sets) == {"stål": [0], "volume_4": [0]}
    assert listed(mesh.node_sets) == {"point_1": [2]}
    assert mesh.faces("left side").corners.tolist() == [LEFT]
    assert mesh.faces("middle").cells.tolist() == [1]


@pytest.mark.parametrize("end", [b"\r\n", b"\r", b" \n\n"])
def test_other_line_ends_and_a_byte_order_mark(tmp_path, end):
    data = b"\xef\xbb\xbf" + version4().replace(b"\n", end).replace(b"$MeshFormat \n\n", b"$MeshFormat\n")
    assert_is_the_pair(fem.read_mesh(written(tmp_path / "a.msh", data)))


@pytest.mark.parametrize(
    "names",
    [
        '1 "left side"\n2 "middle"\n4 "stål"',
        '2 1 "left side" lower_dimensional_block\n2 2 middle\n3 4 "stål" # steel',
    ],
    ids=["MSH 2.0", "with remarks"],
)
def test_other_forms_of_names(tmp_path, names):
    data = version2().replace(NAMES.encode(), section("PhysicalNames", f"3\n{names}".encode()))
    mesh = fem.read_mesh(written(tmp_path / "a.msh", data))
    assert mesh.faces("left side").corners.tolist() == [LEFT]
    assert (len(mesh.faces("middle")), mesh.cell_sets["stål"].tolist()) == (1, [0])


def test_version_4_0(tmp_path):
    text = (
        "$MeshFormat\n4 0 8\n$EndMeshFormat\n$Entities\n1 0 0 1\n1 0 0 0 0 0 0 0\n5 0 0 0 2 1 1 1 8 0\n$EndEntities\n"
        f"$Nodes\n1 12\n5 3 0 12\n{lines(TAGS, PAIR.points)}$EndNodes\n"
        f"$Elements\n1 2\n5 3 5 2\n{lines([1, 2], TAGS[PAIR.cells])}$EndElements\n"
    )
    mesh = fem.read_mesh(written(tmp_path / "a.msh", text))
    assert_is_the_pair(mesh)
    assert listed(mesh.cell_sets) == {"volume_8": [0, 1]}


def partitioned(second_volume_in):
    box = words([0] * 6)
    volumes = f"11 3 1 1 1 {box} 1 1 0\n12 3 1 1 {second_volume_in} {box} 1 1 0"
    entities = f"2\n0\n0 0 1 2\n10 3 1 2 1 2 {box} 1 1 0\n{volumes}"
    corners = TAGS[PAIR.cells]
    elements = (
        f"3 3 1 3\n2 10 3 1 3 {words(TAGS[MIDDLE])}\n3 11 5 1 1 {words(corners[0])}\n3 12 5 1 2 {words(corners[1])}"
    )
    start = version4().partition(b"$Elements")[0]
    return start + section("PartitionedEntities", entities.encode()) + section("Elements", elements.encode())


def test_a_surface_between_partitions_is_in_no_group(tmp_path):
    mesh = fem.read_mesh(written(tmp_path / "a.msh", partitioned(2)))
    assert (listed(mesh.cell_sets), mesh.face_sets) == ({"stål": [0, 1]}, {})


def test_a_group_with_triangles_is_not_thinned_to_its_quadrilaterals(tmp_path):
    mesh = fem.read_mesh(written(tmp_path / "a.msh", version2(None, [*ELEMENTS, (40, 2, 1, [2, 5, 8])])))
    assert "left side" not in mesh.face_sets
    assert mesh.nodes("left side").tolist() == [0, 2, 3, 5, 6, 8, 9]


def test_names_without_members_give_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="no element is in one"):
        fem.read_mesh(written(tmp_path / "a.msh", version2(None, ELEMENTS[-1:])))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (version2(None, [*ELEMENTS, (40, 29, 0, [0] * 20)]), "type tetra20; the supported solids are .*hex27"),
        (
            version2(None, [(40, 21, 1, [0] * 10)]).replace(NAMES.encode(), b""),
            "type triangle10; .*the plane cells tri3",
        ),
        (version2(None, [(40, 5, 1, [0, 1, 3, 6, 7, 9, 0, 0])]), "cell 40 is collapsed: it is a hex8"),
        (version2(None, [(9, 4, 1, [0, 1, 3, 6]), (40, 6, 1, [0, 1, 3, 6, 0, 0])]), "cell 40 is .* a wedge6"),
        (version2(None, [(40, 999, 0, [0])]), "Gmsh type 999"),
        (version2(None, ELEMENTS[:3]), "its model has volumes, but it has no solid cells"),
        (version2(None, ELEMENTS[:3]).replace(NAMES.encode(), b""), "its surface cells are not in one plane"),
        (version2(None, ELEMENTS[:2]).replace(NAMES.encode(), b""), "flat, but not in a plane z = const"),
        (version2(None, ELEMENTS[:1]).replace(NAMES.encode(), b""), "no solid or plane cells .*vertex"),
        (version2(None, [(40, 5, 1, PAIR.cells[0, [1, 0, 2, 3, 4, 5, 6, 7]])]), "cell 40 is inverted"),
        (version2().replace(b"\n11000007 ", b"\n5 "), "hexahedron 30 refers to node 11000007"),
        (version2().replace(b"\n11000007 ", b"\n7 "), "node 7 is defined twice"),
        (version2().replace(b"\n7 0.0", b"\n7 nan"), "node 7 has a coordinate that is NaN"),
        (version2().replace(b"\n7 0.0", b"\n7 0,0"), r"'0,0' in \$Nodes is not a number"),
        (version2().replace(b"$Elements\n6", b"$Elements\n5"), "more than its counts say"),
        (version2("<").replace(b"$Nodes\n12", b"$Nodes\n99999999999"), r"cut short or damaged in \$Nodes"),
        (version2().replace(b"2.2 0", b"3.0 0"), "version 3 is not supported"),
        (version2() * 2, r"second \$MeshFormat"),
        (partitioned(1), "only one of 2 partitions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, data, message):
    with pytest.raises(fem.InputError, match=f"a.msh: .*{message}"):
        fem.read_mesh(written(tmp_path / "a.msh", data))
