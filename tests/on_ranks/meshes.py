import tempfile
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest

import numba_fem as fem
from on_ranks import COMM, small_pairs, spread
from samples import CLAMP, STEEL, TIP, assert_close, distorted


@contextmanager
def shared_folder():
    with tempfile.TemporaryDirectory() as own:
        yield Path(COMM.bcast(own))
        COMM.Barrier()


def everywhere(array):
    return np.concatenate(COMM.allgather(array))


def check_the_parts_add_up_to_the_mesh():
    for mesh, part in small_pairs():
        assert sorted(everywhere(part.global_nodes)) == list(range(mesh.node_count))
        nodes = np.append(part.global_nodes, part.global_ghosts)
        assert np.array_equal(np.vstack([part.points, part.ghost_points]), mesh.points[nodes])
        assert np.array_equal(part.global_cells, np.flatnonzero(np.isin(mesh.cells, part.global_nodes).any(axis=1)))
        assert np.array_equal(nodes[part.cells], mesh.cells[part.global_cells])
        assert part.volume() == mesh.volume()
        for mine, whole in (part.points, mesh.points), (part.points.ravel(), mesh.points.ravel()):
            gathered = part.gather(mine)
            assert np.array_equal(gathered, whole) if COMM.rank == 0 else gathered is None


def check_a_rectangle_is_shared_as_any_plane_mesh_is():
    mesh, part = (fem.rectangle((7, 4), (2, 1), comm=comm) for comm in (None, COMM))
    assert part.grid is None and part.image_shape == (7, 4)
    assert np.array_equal(part.points, mesh.points[part.global_nodes])
    assert sorted(everywhere(part.global_nodes[part.nodes("ymax")])) == list(mesh.nodes("ymax"))


def check_selections_are_the_whole_meshs():
    box = fem.box((5, 4, 3))
    sets = {"node_sets": {"few": [17, 3, 100]}, "face_sets": {"top": box.faces(z=1)[::2]}}
    named = [fem.Mesh(mesh.points, mesh.cells, **sets) for mesh in (box, distorted((5, 4, 3)))]
    cases = [(box, ["xmin", "zmax"]), (fem.box((1, 1, 1)), ["ymax"]), *((mesh, ["top"]) for mesh in named)]
    for mesh, names in cases:
        for part in spread(mesh), spread(mesh, "ranges"):
            for where, planes in [
                (None, {}),
                (None, {"x": 1}),
                (lambda p: p[:, 1] > 0.4, {}),
                *((n, {}) for n in names),
            ]:
                assert sorted(everywhere(part.global_nodes[part.nodes(where, **planes)])) == list(
                    mesh.nodes(where, **planes)
                )
                faces, wanted = part.faces(where, **planes), mesh.faces(where, **planes)
                assert set(everywhere(6 * part.global_cells[faces.cells] + faces.sides)) == set(
                    6 * wanted.cells + wanted.sides
                )
                assert sorted(everywhere(part.global_nodes[faces.nodes])) == list(wanted.nodes)
            if mesh.node_sets:
                assert sorted(everywhere(part.global_nodes[part.nodes("few")])) == [3, 17, 100]
            with pytest.raises(
                fem.InputError, match="empty selection: no boundary face matches x=7; the mesh spans x 0 to 1"
            ):
                part.faces(x=7)


def check_a_mapped_part_is_the_part_of_the_mapped_mesh():
    def sheared(points):
        return points + 0.2 * points[:, [1, 2, 0]] / points.max()

    part = fem.box((6, 2, 2), comm=COMM).mapped(sheared)
    wanted = fem.solve(fem.box((6, 2, 2)).mapped(sheared), STEEL, [CLAMP, TIP]).displacement
    assert (
        np.abs(fem.solve(part, STEEL, [CLAMP, TIP]).displacement - wanted[part.global_nodes]).max()
        < 1e-9 * np.abs(wanted).max()
    )


def check_saved_pieces_hold_each_cell_once_with_its_values():
    for mesh in fem.box((5, 3, 2)), fem.box((1, 1, 1)), fem.box((5, 3, 2)).mapped(lambda p: p**1.5):
        result, wanted = (fem.solve(on, STEEL, [CLAMP, TIP]) for on in (spread(mesh), mesh))
        with shared_folder() as folder:
            result.save(folder / "a & b.pvtu")
            result.save(folder / "whole.vtu")
            index, cells = ElementTree.parse(folder / "a & b.pvtu"), []
            for entry in index.iter("Piece"):
                piece = meshio.read(folder / entry.get("Source"))
                declared = {array.get("Name"): array.get("type") for array in index.find("*/PPointData")}
                assert declared == {name: values.dtype.name.title() for name, values in piece.point_data.items()}
                nodes = piece.point_data["global_node"]
                cells += nodes[piece.cells[0].data].tolist()
                assert np.array_equal(piece.points, mesh.points[nodes])
                assert (
                    np.abs(piece.point_data["displacement"] - wanted.displacement[nodes]).max()
                    < 1e-9 * np.abs(wanted.displacement).max()
                )
            assert sorted(cells) == sorted(mesh.cells.tolist())
            assert sorted(fem.read_mesh(folder / "a & b.pvtu").cells.tolist()) == sorted(cells)
            assert_close(meshio.read(folder / "whole.vtu").point_data["reaction"], wanted.reaction, 1e-9)


def check_rank_0_gets_the_whole_result_for_meshio():
    mesh = fem.box((5, 3, 2))
    result, wanted = (fem.solve(on, STEEL, [CLAMP, TIP]) for on in (spread(mesh), mesh))
    other = result.to_meshio()
    assert (other is None) == (result.mesh.whole is None)
    if other:
        assert_close(other.point_data["displacement"], wanted.displacement, 1e-9)
        assert_close(other.cell_data["cell_stress"][0], wanted.to_meshio().cell_data["cell_stress"][0], 1e-7)


def check_saved_pieces_keep_the_labels():
    block = fem.box((5, 3, 2))
    mesh = fem.Mesh(block.points, block.cells, node_ids=np.arange(72)[::-1] * 3, cell_ids=np.arange(30) + 100)
    with shared_folder() as folder:
        spread(mesh).save(folder / "a.pvtu")
        back = fem.read_mesh(folder / "a.pvtu")
    order = np.argsort(back.cell_ids)
    assert np.array_equal(back.cell_ids[order], mesh.cell_ids)
    assert np.array_equal(back.node_ids[back.cells[order]], mesh.node_ids[mesh.cells])


def check_a_part_keeps_the_types_of_its_cells():
    cube = fem.box((1, 1, 1))
    points = np.vstack([cube.points, np.eye(4, 3, -1) + [3, 0, 0]])
    mesh = fem.Mesh(points, {"hex8": cube.cells, "tet4": [[8, 9, 10, 11]]})
    part = fem.distribute(mesh, COMM, "ranges").mapped(lambda points: 2 * points)
    assert np.array_equal(part.cell_types, mesh.cell_types[part.global_cells])
    with shared_folder() as folder:
        part.save(f"{folder}/a.pvtu")
        assert fem.read_mesh(f"{folder}/a.pvtu").cell_types.tolist() == ["hex8", "tet4"]


def check_rank_zero_draws_the_whole_mesh():
    shuffled = distorted((4, 3, 2))
    for mesh, part in (shuffled, spread(shuffled)), (fem.box((1, 1, 1)), fem.box((1, 1, 1), comm=COMM)):
        for mine, whole in (part.points[:, 0], mesh.points[:, 0]), (part.global_cells, np.arange(mesh.cell_count)):
            figure = part.plot(mine, displacement=part.points**2)
            assert (figure is None) == (COMM.rank > 0)
            if figure:
                wanted = mesh.plot(whole, displacement=mesh.points**2)
                assert np.array_equal(*(each.axes[0].images[0].get_array() for each in (figure, wanted)))
        with pytest.raises(fem.InputError, match="values must have"):
            part.plot(np.ones(part.node_count + 100 * (COMM.rank == COMM.size - 1)))
        with pytest.raises(fem.InputError, match="suffix"):
            part.plot(path="mesh.txt")


def check_rank_zero_reads_a_file():
    with shared_folder() as folder:
        fem.box((3, 2, 2), comm=COMM).save(folder / "block.msh")
        assert COMM.allreduce(fem.distribute(folder / "block.msh", COMM).node_count) == 36
