import sys

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.cli import main

tifffile = pytest.importorskip("tifffile")

SCAN = np.random.default_rng(0).integers(60_000, size=(7, 6, 12), dtype=np.uint16)  # [x, y, z]


def appended(path, **options):
    for page in SCAN.T:
        tifffile.imwrite(path, page, append=True, **options)


def folder_of_slices(folder):
    for number, page in enumerate(SCAN.T):
        tifffile.imwrite(folder / f"scan 2_{number + 1}.TIF", page)
    (folder / "scan.log").write_text("notes")
    (folder / "._scan 2_1.TIF").write_text("what macOS leaves")
    return folder


WRITERS = {
    "plain": lambda path: tifffile.imwrite(path, SCAN.T),
    "no metadata": lambda path: tifffile.imwrite(path, SCAN.T, metadata=None),
    "big, swapped, tiled": lambda p: tifffile.imwrite(p, SCAN.T, bigtiff=True, byteorder=">", tile=(16, 16)),
    "zlib": lambda path: tifffile.imwrite(path, SCAN.T, compression="zlib"),
    "ImageJ": lambda path: tifffile.imwrite(path, SCAN.T, imagej=True, metadata={"axes": "ZYX"}),
    "page by page": appended,
    "grey as colour": lambda path: tifffile.imwrite(path, np.stack([SCAN.T] * 3, axis=-1), photometric="rgb"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_slices_run_along_z_and_columns_along_x(tmp_path, kind):
    WRITERS[kind](tmp_path / "scan.tif")
    values, spacing = fem.read_image(tmp_path / "scan.tif")
    assert np.array_equal(values, SCAN)
    assert spacing is None


def test_a_folder_is_ordered_by_number_and_must_be_whole(tmp_path):
    assert np.array_equal(fem.read_image(folder_of_slices(tmp_path)).values, SCAN)
    tifffile.imwrite(tmp_path / "scan 2_5.TIF", SCAN.T[0, :3])
    with pytest.raises(fem.InputError, match=r"scan 2_1.TIF is 7 x 6 of uint16, and scan 2_5.TIF is 7 x 3"):
        fem.read_image(tmp_path)
    (tmp_path / "scan 2_5.TIF").rename(tmp_path / "preview.tif")
    with pytest.raises(fem.InputError, match=r"preview.tif and scan 2_1.TIF are not numbered as slices of one stack"):
        fem.read_image(tmp_path)
    (tmp_path / "preview.tif").unlink()
    with pytest.raises(fem.InputError, match=r"a slice is missing between scan 2_4.TIF and scan 2_6.TIF"):
        fem.read_image(tmp_path)


def test_the_spacing_comes_from_imagej_and_ome(tmp_path):
    fiji = {"axes": "ZYX", "spacing": 30, "unit": "mm", "zunit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", SCAN.T, imagej=True, resolution=(100, 50), metadata=fiji)
    sizes = {"PhysicalSizeX": 0.01, "PhysicalSizeY": 0.02, "PhysicalSizeZ": 30, "PhysicalSizeZUnit": "nm"}
    tifffile.imwrite(tmp_path / "b.tiff", SCAN.T, ome=True, metadata={"axes": "ZYX", **sizes})
    for name in "a.tif", "b.tiff":
        assert fem.read_image(tmp_path / name).spacing == pytest.approx((0.01, 0.02, 0.03))


@pytest.mark.parametrize(
    ("unit", "millimetres"),
    [
        *((micron, 1e-3) for micron in ["micron", "Microns", "um", "\\u00B5m", "\\u03bcm", "micrometer"]),
        ("\\u00C5", 1e-7),
        ("inch", 25.4),
        ("inches", 25.4),
        ("meter", 1e3),
    ],
)
def test_imagejs_spellings_of_units(tmp_path, unit, millimetres):
    metadata = {"axes": "ZYX", "unit": "mm", "yunit": unit, "zunit": unit, "spacing": 3}
    tifffile.imwrite(tmp_path / "a.tif", SCAN.T, imagej=True, resolution=(10, 0.5), metadata=metadata)
    assert fem.read_image(tmp_path / "a.tif").spacing == pytest.approx((0.1, 2 * millimetres, 3 * millimetres))


@pytest.mark.parametrize(
    ("resolution", "depth", "cause"),
    [
        ((50, 50), {}, "no distance between the slices"),
        (None, {"spacing": 0.02}, "no size of a pixel"),
        ((50, 50), {"spacing": 2, "zunit": "pixel"}, "cannot be converted to one unit"),
    ],
)
def test_half_a_calibration_is_no_spacing(tmp_path, capsys, resolution, depth, cause):
    path = tmp_path / "a.tif"
    metadata = {"axes": "ZYX", "unit": "mm"} | depth
    tifffile.imwrite(path, np.ones((2, 2, 2), np.uint8), imagej=True, resolution=resolution, metadata=metadata)
    assert fem.read_image(path).spacing is None
    assert main(["homogenize", str(path), "--conductivity"]) == 1
    assert f"{cause}. Give them by --spacing" in capsys.readouterr().err
    assert main(["homogenize", str(path), "--conductivity", "--spacing", "2"]) == 0


def test_a_folder_of_slices_with_a_scale_is_not_given_edges_of_one(tmp_path, capsys):
    for number in range(2):
        page = np.ones((2, 2), np.uint8)
        tifffile.imwrite(tmp_path / f"{number}.tif", page, imagej=True, resolution=(50, 50), metadata={"unit": "mm"})
    assert main(["homogenize", str(tmp_path), "--conductivity"]) == 1
    assert "not how far apart the files are. Give them by --spacing" in capsys.readouterr().err


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}])
@pytest.mark.parametrize(("axes", "name"), [("TYX", "times"), ("CYX", "channels")])
def test_channels_and_times_are_not_slices(tmp_path, flavour, axes, name):
    tifffile.imwrite(tmp_path / "a.tif", SCAN.T, metadata={"axes": axes}, **flavour)
    with pytest.raises(fem.InputError, match=f"its 12 pages are {name}, not slices"):
        fem.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(("file", "name"), [("z1_ch0{}", "channels"), ("a_c{}", "channels"), ("T{}_z1", "times")])
def test_nor_are_they_in_a_folder(tmp_path, file, name):
    for number in range(3):
        tifffile.imwrite(tmp_path / f"{file.format(number)}.tif", SCAN.T[number])
    with pytest.raises(fem.InputError, match=f"numbered as {name}"):
        fem.read_image(tmp_path)


def test_two_volumes_are_not_one_and_a_second_sample_is_not_dropped(tmp_path):
    for volume in SCAN.T[:6], SCAN.T[6:]:
        tifffile.imwrite(tmp_path / "two.tif", volume, append=True)
    with pytest.raises(fem.InputError, match="it holds 2 images, of up to 6 slices each"):
        fem.read_image(tmp_path / "two.tif")
    for volume in SCAN.T[:6], SCAN.T[6:]:
        tifffile.imwrite(tmp_path / "fiji.tif", volume, append="force", imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(fem.InputError, match="12 pages, but its ImageJ stack has only 6"):
        fem.read_image(tmp_path / "fiji.tif")
    for page in SCAN.T:
        tifffile.imwrite(tmp_path / "film.tif", page[None], append=True, metadata={"axes": "TYX"})
    with pytest.raises(fem.InputError, match="its 12 pages are times"):
        fem.read_image(tmp_path / "film.tif")
    pair = np.stack([SCAN.T, SCAN.T // 2], axis=-1)
    options = {"photometric": "minisblack", "metadata": None}
    tifffile.imwrite(tmp_path / "alpha.tif", pair, extrasamples=["unassalpha"], **options)
    assert np.array_equal(fem.read_image(tmp_path / "alpha.tif").values, SCAN)
    tifffile.imwrite(tmp_path / "channels.tif", pair, extrasamples=["unspecified"], **options)
    with pytest.raises(fem.InputError, match="stored in colour"):
        fem.read_image(tmp_path / "channels.tif")


@pytest.mark.parametrize("name", ["z{}_ch00.tif", "z{}0.tif", "CT{}.tif", "t1_{}.tif"])
def test_slices_are_ordered_by_the_number_that_differs(tmp_path, name):
    for number, layer in enumerate(SCAN.T, 8):
        tifffile.imwrite(tmp_path / name.format(number), layer)
    image = fem.read_image(tmp_path)
    assert np.array_equal(image.values, SCAN)
    with pytest.raises(fem.InputError, match="spacing is None, as read_image gives"):
        fem.voxels(*image)


def test_arrays_in_any_order_and_single_slices(tmp_path):
    for array in SCAN, np.asfortranarray(SCAN, ">f4"), SCAN[:, :, 0] > 9:
        np.save(tmp_path / "scan.npy", array)
        assert np.array_equal(fem.read_image(tmp_path / "scan.npy").values, np.atleast_3d(array))
    tifffile.imwrite(tmp_path / "one.tif", SCAN.T[0])
    tifffile.imwrite(tmp_path / "three.tif", SCAN.T[:3], photometric="rgb", planarconfig="separate")
    assert np.array_equal(fem.read_image(tmp_path / "one.tif").values, SCAN[:, :, :1])
    assert np.array_equal(fem.read_image(tmp_path / "three.tif").values, SCAN[:, :, :3])


@pytest.mark.parametrize("kind", [*WRITERS, "npy"])
def test_a_file_that_is_cut_short_is_refused_or_whole(tmp_path, kind):
    path = tmp_path / ("scan.npy" if kind == "npy" else "scan.tif")
    np.save(path, SCAN) if kind == "npy" else WRITERS[kind](path)
    whole = path.read_bytes()
    refused = 0
    for length in range(1, len(whole), len(whole) // 23):
        path.write_bytes(whole[:length])
        try:
            assert np.array_equal(fem.read_image(path).values, SCAN), length
        except fem.InputError as error:
            refused += "cut short or damaged" in str(error)
    assert refused


def test_refusals(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "colour.tif", np.stack([SCAN.T, SCAN.T, SCAN.T // 2], axis=-1))
    tifffile.imwrite(tmp_path / "film.tif", np.stack([SCAN.T] * 2), imagej=True, metadata={"axes": "TZYX"})
    np.save(tmp_path / "list.npy", np.ones(4))
    (tmp_path / "scan.raw").write_bytes(b"raw")
    (tmp_path / "empty").mkdir()
    messages = {
        "colour.tif": "stored in colour",
        "film.tif": "axes TZYX",
        "list.npy": r"not float64 of shape \(4,\)",
        "scan.raw": "must be a .npy, .tif or .tiff",
        "empty": "has no .tif",
        "absent.tif": "no such file",
    }
    for name, message in messages.items():
        with pytest.raises(fem.InputError, match=f"cannot read .*{name}: .*{message}"):
            fem.read_image(tmp_path / name)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(fem.InputError, match=r"needs tifffile; run pip install .*\[io\]"):
        fem.read_image(tmp_path / "film.tif")
