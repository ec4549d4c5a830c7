"""The laws that flow, as kernels. Together these reach each of their formulas."""

import numpy as np
import pytest
from numba import types
from numpy.testing import assert_allclose

import numba_fem as fem
from compile_for_cards import ptx_for, require_machine_code
from material_point import Point
from numba_fem.materials.calculix import as_in_calculix
from numba_fem.materials.nonlinear import IntegrationPoint
from numba_fem.runtime import get_device
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.kernel import ForEach, kinds_of, numba_type
from numba_fem.runtime.lang.vec import joined, vec

pytestmark = pytest.mark.slow

CURVE = [(0, 400), (0.002, 500), (0.5, 900)]


def crystal(temperature):
    elastic = fem.Orthotropic((2e5, 6e4, 3e4), [0.3] * 3, [2e4] * 3, expansion=(1e-5, 0, 0), axes=fem.Cylindrical())
    return fem.Creep(fem.Plastic(elastic, yield_stress=400, hardening=CURVE), 1e-18 * temperature, 5, -0.5)


every_material = pytest.mark.parametrize(
    "material",
    [
        fem.ByTemperature(crystal, [0, 100]),
        as_in_calculix(fem.Creep(fem.Plastic(2e5, 0.3, 400, kinematic=CURVE), 1e-12, 4)),
        fem.RambergOsgood(2e5, 0.3, 400, 7, 0.5),
    ],
    ids=["crystal", "overstress", "Ramberg-Osgood"],
)


def kernel_of(point):
    law = point.law
    size = len(point.state)
    count = len(point.constitutive.values)

    def respond(item, H, state, values, row, out):
        at = IntegrationPoint(vec(0.3, 0.5, 0.7), 50.0, 0.0, 0.0, 2.0, 1.0)
        P, A, new_state = law.update(load(H, item, 9), load(state, 0, size), load(values, 0, count), row, at)
        store(out, item, joined(joined(P, A), new_state))

    return ForEach(respond)


@every_material
def test_the_kernel_gives_what_python_does(device, material):
    point = Point(material, nlgeom=True)
    gradients = np.random.default_rng(0).normal(size=(4, 3, 3)) * np.reshape([0.004, 0, 0.02, 0.2], (4, 1, 1))
    point.moved(gradients[0], dt=1.0)
    machine = get_device(device)
    inputs = gradients.ravel(), point.state, np.array(point.constitutive.values), point.constitutive.row
    out = machine.empty(4 * (90 + len(point.state)), np.float64)
    machine.run(kernel_of(point), 4, *map(machine.upload, inputs), out)
    for H, found in zip(gradients, machine.download(out).reshape(4, -1), strict=True):
        for part, exact in zip(np.split(found, [9, 90]), point.tried(H, dt=1.0, temperature=50), strict=True):
            assert_allclose(part, exact.ravel(), rtol=1e-7, atol=1e-9 * np.abs(exact).max())


@every_material
def test_the_kernel_compiles_for_a_gpu(material):
    arrays = types.UniTuple(numba_type(kinds_of(np.ones(1))), 5)
    codes = ptx_for(kernel_of(Point(material, nlgeom=True)), (types.int64, arrays), [(8, 0)])
    require_machine_code(codes[8, 0], (8, 0), 0)
