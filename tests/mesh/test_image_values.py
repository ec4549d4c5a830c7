"""From the numbers that a TIFF file stores to those that its writer meant."""

from math import exp, log, log10

import numpy as np
import pytest

import numba_fem as fem

tifffile = pytest.importorskip("tifffile")

STORED = np.random.default_rng(0).integers(3, size=(5, 6, 7), dtype=np.uint8)  # [z, y, x]


def read(path):
    return fem.read_image(path).values.T


def write_calibrated(path, stored, function, coefficients, photometric=None, **others):
    stated = {"cf": function, "vunit": "HU"} | {f"c{index}": value for index, value in enumerate(coefficients)}
    metadata = {"axes": "ZYX"[-stored.ndim :]} | stated | others
    tifffile.imwrite(path, stored, imagej=True, photometric=photometric, metadata=metadata)
    return path


def write_foreign(path, pages, photometric, palettes=None):
    """As a writer that follows the TIFF specification."""
    with tifffile.TiffWriter(path) as file:
        for page, palette in zip(pages, palettes or [None] * len(pages), strict=True):
            file.write(page, photometric=photometric, colormap=palette, metadata=None, software="a scanner")
    return path


def palette(*colours):
    table = np.zeros((3, 256), np.uint16)
    table[:, : len(colours)] = np.transpose([np.broadcast_to(colour, 3) for colour in colours]) * 257
    return table


def test_signed_ct_has_its_hounsfield_units_in_a_file_and_in_a_folder(tmp_path):
    hounsfield = np.array([-1000, 0, 1200], np.int16)[STORED]
    shifted = (hounsfield.astype(int) + 32768).astype(np.uint16)
    (tmp_path / "slices").mkdir()
    for number, page in enumerate(shifted):
        write_calibrated(tmp_path / f"slices/{number}.tif", page, 0, [-32768.0, 1.0])
    write_calibrated(tmp_path / "shifted.tif", shifted, 0, [-32768.0, 1.0])
    write_calibrated(tmp_path / "signed.tif", hounsfield, 0, [-32768.0, 1.0])
    for name in "slices", "shifted.tif", "signed.tif":
        np.testing.assert_array_equal(read(tmp_path / name), hounsfield, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("function", "coefficients", "at_four"),
    [
        (0, [-1, 0.5, 99], 1),  # ImageJ may append the residual of its fit
        (1, [1, 2, 3], 57),
        (2, [1, 2, 3, 4], 313),
        (3, [1, 2, 3, 4, 5], 1593),
        (4, [3, 0.5], 3 * exp(2)),
        (5, [3, 0.5], 6),
        (6, [3, 0.5], 3 * log(2)),
        (7, [1, 3, 2, 10], 9),
        (8, [1, 5, 2, 6], 45 * exp(-0.5)),
        (9, [1, 3, 2], 1 + 3 * log(2)),
        (10, [0, 2, 3, 5], 6),
        (11, [3, 0.5, 7], 3 * exp(-2) + 7),
        (12, [1, 6, 2, 2], 1 + 5 * exp(-0.5)),
        (13, [3, 0.5, 7], 10 - 3 * exp(-2)),
        (20, [], 4),
    ],
)
def test_each_calibration_function(tmp_path, dtype, function, coefficients, at_four):
    path = write_calibrated(tmp_path / "a.tif", np.full((2, 2, 2), 4, dtype), function, coefficients)
    assert read(path) == pytest.approx(at_four, rel=1e-6)


def test_optical_density_clipping_and_floats(tmp_path):
    path = tmp_path / "a.tif"
    stored = np.array([[[0, 51, 255]]], np.uint8)
    assert read(write_calibrated(path, stored, 21, [])).ravel() == pytest.approx([log10(510), log10(5), 0])
    assert read(write_calibrated(path, 255 - stored, 21, [], "miniswhite")).ravel()[1] == pytest.approx(log10(5))
    assert read(write_calibrated(path, stored, 0, [-50, 1], zeroclip=True)).ravel().tolist() == [0, 1, 205]
    assert np.array_equal(read(write_calibrated(path, stored.astype("f4"), 0, [-50, 1])), stored)


@pytest.mark.parametrize(
    ("function", "coefficients", "cause"),
    [(22, [], "function 22"), (1, [1, 2], "lacks the coefficient c2"), (9, [0, 1, 0.5], "for the stored value 0")],
)
def test_a_calibration_that_gives_no_value(tmp_path, function, coefficients, cause):
    with pytest.raises(fem.InputError, match=f"{cause}.*convert it to 32 bits"):
        read(write_calibrated(tmp_path / "a.tif", STORED, function, coefficients))


@pytest.mark.parametrize(("dtype", "black"), [(bool, 1), (np.uint8, 255), (np.uint16, 65535)])
def test_white_is_zero(tmp_path, dtype, black):
    stored = STORED.astype(dtype)
    assert np.array_equal(read(write_foreign(tmp_path / "a.tif", stored, "miniswhite")), black - stored.astype(int))


def test_each_slice_has_its_own_greys(tmp_path):
    greys = np.array([np.roll([200, 0, 90], z) for z in range(len(STORED))])
    path = write_foreign(tmp_path / "a.tif", STORED, "palette", [palette(*row, (255, 0, 0)) for row in greys])
    assert np.array_equal(read(path), [row[page] for row, page in zip(greys, STORED, strict=True)])


def test_indices_of_colours_are_labels_also_in_a_slice_that_shows_only_grey(tmp_path):
    labels = STORED.copy()
    labels[0] = 1
    for number, page in enumerate(labels):
        write_foreign(tmp_path / f"{number}.tif", [page], "palette", [palette(0, 128, (255, 0, 0))])
    assert np.array_equal(read(tmp_path), labels)


@pytest.mark.parametrize(
    ("palettes", "cause"),
    [
        ([palette((255, 0, 0), 0, 9)] * 2, r"either black \(index 1\) or index 0 is void"),
        ([palette(0, (255, 0, 0), 9), palette(0, 9, (255, 0, 0))], "different palettes"),
    ],
)
def test_colours_that_leave_the_labels_open(tmp_path, palettes, cause):
    with pytest.raises(fem.InputError, match=cause):
        read(write_foreign(tmp_path / "a.tif", STORED[:2], "palette", palettes))


@pytest.mark.parametrize("shown", [{"photometric": "miniswhite"}, {"colormap": palette(200, 0, 90)}])
@pytest.mark.parametrize(
    "writer", [{}, {"metadata": None}, {"imagej": True, "software": "", "metadata": {"axes": "ZYX"}}]
)
def test_imagej_and_tifffile_mean_the_stored_values(tmp_path, shown, writer):
    tifffile.imwrite(tmp_path / "a.tif", STORED, **shown, **writer)
    assert np.array_equal(read(tmp_path / "a.tif"), STORED)
