"""Rectangles and plane images, against the same cells in a listed mesh."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numba_fem as fem
from samples import seeds

PICTURE = np.array([[10, 20, 30], [40, 50, 60]], np.uint8)  # with its top row first
UPRIGHT = [[40, 10], [50, 20], [60, 30]]


def listed(faces):
    return sorted(zip(faces.cells.tolist(), faces.sides.tolist(), faces.connectivity.tolist(), strict=True))


def test_a_rectangle_is_numbered_x_fastest():
    mesh = fem.rectangle((2, 1), size=(4, 3), origin=(10, 0))
    assert mesh.points.tolist() == [[x, y] for y in (0, 3) for x in (10, 12, 14)]
    assert mesh.cells.tolist() == [[0, 1, 4, 3], [1, 2, 5, 4]]
    assert (mesh.dimension, mesh.volume(), list(mesh.cell_types)) == (2, 12, ["quad4"] * 2)
    nodes = {name: mesh.nodes(name).tolist() for name in mesh.face_sets}
    assert nodes == {"xmin": [0, 3], "xmax": [2, 5], "ymin": [0, 1, 2], "ymax": [3, 4, 5]}


@given(shape=st.tuples(*[st.integers(1, 6)] * 2), share=st.sampled_from([1, 0.6]), seed=seeds)
def test_an_image_has_the_edges_of_its_listed_cells(shape, share, seed):
    image = np.random.default_rng(seed).random(shape) < share
    image[-1, 0] = True
    mesh = fem.voxels(image, (2, 3))
    plain = fem.Mesh(mesh.points, {"quad4": mesh.cells}, face_sets=mesh.face_sets)
    assert mesh.points[mesh.cells].mean(axis=1).tolist() == ((np.argwhere(image.T)[:, ::-1] + 0.5) * (2, 3)).tolist()
    assert (mesh.volume(), mesh.bounds.tolist()) == (pytest.approx(plain.volume()), plain.bounds.tolist())
    for where in None, *mesh.face_sets, lambda points: points.sum(axis=1) > 5 * (min(shape) - 1):
        assert listed(mesh.faces(where)) == listed(plain.find_faces(where, (None,) * 3, None))
    assert listed(mesh.faces(y=0)) == listed(plain.faces(y=0))


def test_a_listed_grid_is_recognised():
    mesh = fem.rectangle((4, 3), (2, 1), (-1, 5))
    assert fem.Mesh(mesh.points, {"quad4": mesh.cells}).grid == mesh.grid
    assert fem.Mesh(mesh.points, {"quad4": mesh.cells[::-1]}).grid is None
    assert fem.Mesh(np.pad(mesh.points, [(0, 0), (0, 1)]), {"quad4": mesh.cells}).grid is None
    assert mesh.mapped(lambda points: points**3).grid is None


def test_loose_parts_of_a_plane_image():
    image = [[1, 1, 1, 0, 0, 0, 1], [0, 0, 0, 1, 1, 0, 0]]
    loose = fem.loose_parts(image)
    assert (loose.on_edges.tolist(), loose.on_corners.tolist(), loose.islands.tolist()) == ([], [2], [1])
    assert np.argwhere(loose.mask).tolist() == [[0, 6], [1, 3], [1, 4]]
    assert fem.voxels(image, drop_loose=True, anchors="xmax").cell_count == 2
    assert fem.voxels(image, drop_loose=True, anchors="ymax").cell_count == 1


def test_a_grey_picture_is_told_from_grains():
    x, y = np.indices((400, 400))
    noisy = np.where(x < 200, 40, 180) + np.random.default_rng(0).integers(20, size=x.shape)
    smooth = (128 + 100 * np.sin(x / 15) * np.sin(y / 20)).astype(np.uint8)
    kinds = [fem.voxels(image).tags.image_kind.name for image in (noisy, smooth, 1 + x // 20 + 20 * (y // 20))]
    assert kinds == ["GREY", "GREY", "LABELS"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fem.rectangle((2, 2, 2)), "two positive integers.*use box"),
        (lambda: fem.box((2, 2)), "three positive integers.*use rectangle"),
        (lambda: fem.rectangle((2, 2), (1, 1, 1)), "size must be one number or two"),
        (lambda: fem.rectangle((2, 2)).nodes("zmin"), "no set named 'zmin'"),
        (lambda: fem.voxels([[1]], (1, 1, 1)), "spacing must be one number or two"),
        (lambda: fem.loose_parts([[1]], anchors="zmin"), "ymin, ymax, not 'zmin'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fem.InputError, match=message):
        call()


def test_a_plane_picture_stands_upright_and_an_array_is_as_it_was_saved(tmp_path):
    tifffile = pytest.importorskip("tifffile")
    np.save(tmp_path / "a.npy", UPRIGHT)
    tifffile.imwrite(tmp_path / "j.tif", PICTURE, imagej=True, resolution=(2, 4), metadata={"unit": "mm"})
    tifffile.imwrite(tmp_path / "o.tif", PICTURE, ome=True, metadata={"PhysicalSizeX": 3, "PhysicalSizeY": 5})
    for name, spacing in {"a.npy": None, "j.tif": (0.5, 0.25), "o.tif": (3, 5)}.items():
        image = fem.read_image(tmp_path / name, plane=True)
        assert (image.values.tolist(), image.spacing) == (UPRIGHT, spacing)
    np.save(tmp_path / "solid.npy", np.ones((2, 2, 3)))
    with pytest.raises(fem.InputError, match="3 slices, and a plane image has one"):
        fem.read_image(tmp_path / "solid.npy", plane=True)


def test_a_png_must_be_grey_and_opaque(tmp_path):
    path, encode = tmp_path / "a.png", pytest.importorskip("imagecodecs").png_encode
    opaque = np.full_like(PICTURE, 255)
    for samples in PICTURE, PICTURE.astype(np.uint16), np.dstack([PICTURE] * 3), np.dstack([PICTURE, opaque]):
        path.write_bytes(encode(samples))
        assert fem.read_image(path, plane=True).values.tolist() == UPRIGHT
    assert np.array_equal(fem.read_image(path).values, PICTURE.T[:, :, None])
    refused = {
        "in colour": encode(np.dstack([PICTURE, PICTURE, opaque])),
        "transparent pixels": encode(np.dstack([opaque, PICTURE])),
        "cut short or damaged": encode(PICTURE)[:45],
        "not a PNG": b"This is some text, and no picture.",
    }
    for message, content in refused.items():
        path.write_bytes(content)
        with pytest.raises(fem.InputError, match=message):
            fem.read_image(path)
