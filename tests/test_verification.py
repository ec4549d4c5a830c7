"""The standard problems, against their published answers and against what docs/verification.md says of them."""

import re
from typing import NamedTuple

import numpy as np
import pytest

from samples import ROOT
from standard_problems import PLANE_ROWS, ROWS, answers, nafems_fv52, table_row

PAGE = (ROOT / "docs/verification.md").read_text(encoding="utf-8")


class Bound(NamedTuple):
    """An answer must be `share` times the published value, within the relative `tolerance`."""

    tolerance: float
    share: float = 1.0


def shear_locking(length, depth, poisson):
    """The share of the true deflection in a bent trilinear cell, whose false shear adds G (length / depth)^2 to E."""
    return 1 / (1 + (length / depth) ** 2 / (2 * (1 + poisson)))


def volumetric_locking(size_over_radius, poisson):
    """The share of Lamé's u = A / r in linear cells, whose false dilatation adds lambda (h / r)^2 / 12 to mu."""
    lam_over_mu = 2 * poisson / (1 - 2 * poisson)
    return 1 / (1 + lam_over_mu * size_over_radius**2 / 12)


def twisted_locking(weak_share):
    """By beam theory, `weak_share` of the deflection comes from bending about the weak axis."""
    return weak_share * shear_locking(1, 0.32, 0.22) + (1 - weak_share) * shear_locking(1, 1.1, 0.22)


def within(*tolerances):
    return [Bound(tolerance) for tolerance in tolerances]


def beam(locked_share, others, hex20):
    """The estimate of locking leaves out Poisson's effect and the cell's distortion, hence its 15%."""
    locked = Bound(tolerance=0.15, share=locked_share)
    return [locked, locked, *within(others, others, hex20)]


ARC = np.pi / 2 * 4.22 / 6  # the length of a cell in the curved beam
RING = 2 * (3**0.2 - 1) / (3**0.2 + 1)  # h / r of each cell in the thick cylinder
# Out of its plane, 29% of the curved beam's deflection is torsion. Bilinear warping gives 86% of that.
CURVED_OUT_OF_PLANE = 0.71 * shear_locking(ARC, 0.1, 0.25) + 0.29 * 0.86

# For each row, the bounds of hex8, hex8 "bbar", hex8 "incompatible", tet10 and hex20.
BOUNDS = {
    # A stress that is extrapolated to an edge is good to some per cent. B-bar takes the pressure, which is up to 60% of
    # that stress, from the centre of the top cell. Of n layers, the bending stress there is 1 / n too low.
    "LE10, 4 x 6 x 2": within(0.06, 0.6 / 2, 0.04, 0.04, 0.025),
    "LE10, 8 x 12 x 4": within(0.06, 0.6 / 4, 0.04, 0.04, 0.025),
    # Shear locking raises a bending frequency by up to shear_locking(1.25, 1, 0.3)^-1/2, which is 27%. The supports
    # along a line cost up to 5%. tet10 has only two cells per half wave in modes 5 (one way) and 7 (both ways).
    "FV52, mode 4": within(0.27, 0.27, 0.05, 0.05, 0.025),
    "FV52, mode 5": within(0.27, 0.27, 0.05, 0.075, 0.025),
    "FV52, mode 7": within(0.27, 0.27, 0.05, 0.15, 0.025),
    # Modes in the plane do not lock. Linear cells err by (k h)^2 / 24, which is 2.6% for eight cells per wave.
    "FV52, mode 8": within(0.026, 0.026, 0.026, 0.01, 0.01),
    "FV52, mode 9": within(0.026, 0.026, 0.026, 0.01, 0.01),
    # The flux is singular in the nearby corner, so halving the cells is only sure to halve the error.
    "T4, 6 x 10": within(0.03, 0.03, 0.03, 0.03, 0.03),
    "T4, 12 x 20": within(0.015, 0.015, 0.015, 0.015, 0.015),
    # The clamp stops Poisson's contraction, which beam theory allows. That stiffens the first of six cells, which
    # gives 42% of the deflection, by about nu^2 = 9%. Of the twisted beam's twelve cells, it is 23% by 5%.
    "Straight beam, in plane": beam(shear_locking(1, 0.2, 0.3), others=0.05, hex20=0.04),
    "Straight beam, out of plane": beam(shear_locking(1, 0.1, 0.3), others=0.05, hex20=0.04),
    "Twisted beam, along the width": beam(twisted_locking(0.98), others=0.02, hex20=0.01),
    "Twisted beam, along the thickness": beam(twisted_locking(0.74), others=0.02, hex20=0.01),
    # Cells that turn by 15 degrees each are tapered or curved, and then no longer bend exactly.
    "Curved beam, in plane": beam(shear_locking(ARC, 0.2, 0.25), others=0.13, hex20=0.13),
    "Curved beam, out of plane": beam(CURVED_OUT_OF_PLANE, others=0.2, hex20=0.13),
    # Linear cells err by the order of (h / r)^2 / 2 = 2.4%, and quadratic ones by that of (h / r)^4 / 2 = 0.1%.
    "Thick cylinder, nu = 0.3": within(0.024, 0.024, 0.024, 1e-3, 1e-3),
    "Thick cylinder, nu = 0.499": [
        Bound(tolerance=0.024, share=volumetric_locking(RING, 0.499)),
        *within(0.024, 0.024, 1e-3, 1e-3),
    ],
    # The rest are for tri3, quad4, tri6 and quad8. The hole's radius of curvature there is 0.5, and a coarse cell 0.3
    # wide. Eight times finer, the error should be about 1 / 64 of that; half of this gain is required.
    "LE1, 4 x 6": within(0.2, 0.2, 0.2, 0.05),
    "LE1, 32 x 48": within(0.2 / 32, 0.2 / 32, 0.2 / 32, 1e-3),
    **{name: within(0.024, 0.024, 1e-3, 1e-3) for name in PLANE_ROWS if name.startswith("Lamé")},
}


def test_the_page_has_no_other_rows():
    assert re.findall(r"(?m)^\| (.*?) \|.*%\) \|$", PAGE) == [*ROWS, *PLANE_ROWS]


@pytest.mark.parametrize("name", [*ROWS, *PLANE_ROWS])
def test_a_standard_problem(device, name):
    values = answers(name, device)
    published = (ROWS | PLANE_ROWS)[name][0]
    for column, (value, bound) in enumerate(zip(values, BOUNDS[name], strict=True)):
        assert value == pytest.approx(bound.share * published, rel=bound.tolerance), column

    # Another machine may round a last digit the other way.
    rows = [table_row(name, np.multiply(values, 1 + nudge)) for nudge in (0, -1e-6, 1e-6)]
    assert any(row in PAGE for row in rows), f"the page should have: {rows[0]}"


def test_fv52_has_three_rigid_modes_and_two_pairs(device):
    frequencies = nafems_fv52("hex20", (4, 4, 1), formulation="full", device=device)
    assert frequencies[:3].max() < 1e-3 * frequencies[3]
    assert frequencies[[4, 8]] == pytest.approx(frequencies[[5, 9]], 1e-8)
