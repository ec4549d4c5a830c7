"""The slopes that `optimize` hands to MMA, against central differences."""

from unittest.mock import patch

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.analysis.design.mma import MovingAsymptotes
from numba_fem.analysis.design.stress_limit import StressLimit


def squares(density, solution):
    return np.sum(solution**2) * density.sum(), np.sum(solution**2), 2 * solution * density.sum()


def assert_slopes_match_differences(mesh, material, conditions, **options):
    """Those of the compliance, the volume, any stress limit and a user's function, along a random direction."""
    rng = np.random.default_rng(0)
    x, direction = rng.uniform(0.3, 0.7, mesh.cell_count), rng.uniform(-0.5, 1, mesh.cell_count)
    norms, slopes = [], []
    evaluate = StressLimit.evaluate

    def noting_the_norm(self, design, step):
        evaluate(self, design, step)
        powers = sum(np.sum(self._device.download(roots) ** 2) for roots in self._ratios)
        norms.append((self.value, self.value * powers ** (1 / self.power)))

    def noting_slopes(self, x, functions, state, stride):
        is_free = self._device.download(self._weights) > 0
        slopes.extend((self._device.download(one.slope) * is_free)[mesh.image_cells()] for one in functions)
        return x, state

    def values(x, steps=1):
        norms.clear()
        seen = []
        fixed = {"constraints": [squares], "rtol": 1e-12, "start": x}
        fem.optimize(
            mesh, material, conditions, 0.6, callback=lambda d: seen.append(d) or len(seen) == steps, **fixed, **options
        )
        return np.array([seen[0].objective, seen[0].volume, *(norm for _, norm in norms[:1]), *seen[0].constraints])

    with patch.object(StressLimit, "evaluate", noting_the_norm), patch.object(MovingAsymptotes, "step", noting_slopes):
        differences = (values(x + 1e-5 * direction) - values(x - 1e-5 * direction)) / 2e-5
        values(x, steps=2)
    if norms:
        peak, norm = norms[0]
        differences[2] *= peak / norm
    assert np.array(slopes) @ direction == pytest.approx(differences, rel=1e-5)
