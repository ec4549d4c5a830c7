import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_fem as fem
from numba_fem.linalg.tiling import Tile, bisected, global_numbers
from numba_fem.parallel.host import share_of
from samples import assert_close, far_apart, meshes, model, scrambled

METHODS = ["rcb", "metis", "ranges"]
any_partition = given(meshes, st.integers(1, 9) | st.just(40), st.sampled_from(METHODS))


@settings(max_examples=60)
@any_partition
def test_each_node_is_owned_once_and_the_lists_mirror_each_other(mesh, parts, method):
    partition = fem.partition(mesh, parts, method=method)
    assert len(partition) == parts
    assert sorted(np.concatenate([part.owned for part in partition])) == list(range(mesh.node_count))
    nodes = [np.append(part.owned, part.ghosts) for part in partition]
    for rank, part in enumerate(partition):
        assert (partition.owners[part.owned] == rank).all()
        assert np.array_equal(part.global_cells, np.flatnonzero((partition.owners[mesh.cells] == rank).any(axis=1)))
        assert np.array_equal(nodes[rank][part.cells], mesh.cells[part.global_cells])
        assert sorted(part.ghosts) == sorted(set(mesh.cells[part.global_cells].flat) - set(part.owned))
        assert [place for places in part.receive.values() for place in places] == list(
            range(len(part.owned), len(nodes[rank]))
        )
        assert part.send.keys() == part.receive.keys()
        for other, places in part.send.items():
            assert np.array_equal(part.owned[places], nodes[other][partition[other].receive[rank]])
    assert partition.interface == sum(len(places) for part in partition for places in part.send.values())


@any_partition
def test_the_product_by_parts_is_the_serial_one(mesh, parts, method):
    partition, (material, reference) = fem.partition(mesh, parts, method), model(mesh, "elastic")
    x, product = np.random.default_rng(0).standard_normal((mesh.node_count, 3)), np.zeros((mesh.node_count, 3))
    for rank, part in enumerate(partition):
        if len(part.cells):
            local_x = np.vstack([x[part.owned], np.full((len(part.ghosts), 3), np.nan)])
            for other, places in part.receive.items():
                local_x[places] = x[partition[other].owned][partition[other].send[rank]]
            local = fem.Mesh(mesh.points[np.append(part.owned, part.ghosts)], part.cells)
            mine = fem.Elastic(material.young[part.global_cells], material.poisson[part.global_cells])
            product[part.owned] = fem.assemble_matvec(local, mine, local_x, device="cpu")[: len(part.owned)]
    assert_close(product.ravel(), reference @ x.ravel())


def test_ranges_are_equal_until_the_nodes_run_out():
    assert fem.partition(fem.box((1, 1, 1)), 5, "ranges").owners.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("parts", [2, 3, 7, 8])
def test_bisection_and_metis_are_balanced_and_compact_whatever_the_numbering(parts):
    mesh = scrambled((15, 14, 13))
    ranges, bisection, metis = (fem.partition(mesh, parts, method) for method in ("ranges", "rcb", "metis"))
    assert np.ptp([len(part.owned) for part in bisection]) <= 1
    assert metis.balance < 1.04
    assert max(bisection.interface, metis.interface) < ranges.interface / 4


def test_bisection_counts_cells_not_lengths_and_cuts_between_bodies():
    assert fem.partition(fem.box((19, 3, 3), size=(1, 9, 9)), 2).interface == 2 * 16
    assert fem.partition(far_apart((3, 3, 3)), 2).interface == 0


def test_a_distorted_cube_is_halved_along_its_numbering():
    for seed in range(6):
        box = fem.box((11, 11, 11))
        points = box.points + np.random.default_rng(seed).uniform(-1e-3, 1e-3, box.points.shape)
        assert fem.partition(fem.Mesh(points, box.cells), 2)[1].send[0].tolist() == list(range(144))


@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(1, 20))
def test_tiles_cover_a_grid_once_and_each_has_a_cell(cells, count):
    tiles, whole = bisected(cells, count), Tile.of(0, np.add(cells, 1))
    assert len(tiles) == count
    assert sum(tile.size for tile in tiles) == whole.size
    assert sorted(global_numbers(whole, tiles)) == list(range(whole.size))
    assert all((tile & Tile.of(0, cells)).size for tile in tiles if tile.size)


def test_ranks_share_the_cores_that_they_may_run_on():
    assert share_of(set(range(12)), [set(range(12))] * 3) == 4
    assert share_of({0, 1, 2, 3}, [{0, 1, 2, 3}, {4, 5, 6, 7}]) == 4
    assert share_of({0, 1}, [{0, 1}] * 5) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0,), "parts must be"), ((2.0,), "parts must be"), ((True,), "parts must be"), ((2, "best"), "'rcb', 'metis'")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(fem.InputError, match=message):
        fem.partition(fem.box((2, 2, 2)), *arguments)


def test_metis_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(fem.InputError, match=r"needs pymetis.*\[mpi\]"):
        fem.partition(fem.box((2, 2, 2)), 2, "metis")
