"""Flow at finite strain: F = Fe Fp Ftheta, and the return at small strain acts on the logarithm of Fe's stretch.

This is the exponential map of Eterovic and Bathe, with no plastic spin. Flow keeps the volume exactly, and the
material's axes and the back stress stay in the intermediate configuration. The stress is the derivative of the
increment's potential, so the tangent is symmetric.
"""

from functools import cache

from numba_fem.materials.finite_strain import composed, first_piola, green_strain, inverse_transpose, undoing
from numba_fem.materials.linear_parts import parts_of
from numba_fem.materials.mandel import ROOT_HALF, from_mandel, rotation, turned
from numba_fem.materials.nonlinear import IntegrationPoint, NonlinearLaw
from numba_fem.materials.return_mapping import Flow, entries, inelastic_strain, return_map
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.functions import exp, expm1, log1p, where
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import outer, plus_identity, stacked, to_voigt
from numba_fem.runtime.lang.vec import joined, part, tiled, total, vec
from numba_fem.runtime.recording.spectral import jacobi

FINITE_STATE_SIZE = 9  # the reals that follow the history at small strain
_CLOSE = 1e-5  # the relative gap below which a divided difference is taken as a derivative
_nine_entries = entries(9)


@jitable
def _following(v: Vec) -> Vec:
    """For the pairs xy, yz and zx, the second of each."""
    return vec(v[1], v[2], v[0])


@jitable
def _on_green_strain(principal: Vec, T: Vec, D: Vec) -> tuple[Vec, Vec]:
    """S = T : de/dE and dS/dE, from the stress T of e = f(E) = log(I + 2 E) / 2 and from D = dT/de.

    All are in E's principal axes, where the derivatives of f are its divided differences (Daleckii and Krein).
    """
    f_i = 1 / (1 + 2 * principal)
    f_j = _following(f_i)
    gap = principal - _following(principal)
    x = 2 * gap * f_j
    is_apart = abs(x) > _CLOSE
    safe_x = where(is_apart, x, 1.0)
    ratio = where(is_apart, log1p(safe_x) / safe_x, 1 - x * (0.5 - x * (1 / 3)))
    f_ij = ratio * f_j

    over_gap = 2 * f_j / safe_x
    f_iij = where(is_apart, (f_i - f_ij) * over_gap, f_j * f_j * (x * (4 / 3) - 1))
    f_ijj = where(is_apart, (f_ij - f_j) * over_gap, f_j * f_j * (x * (2 / 3) - 1))
    f_xyz = -total(f_ij * f_ij) * (1 / 3)
    if total(abs(x)) > _CLOSE:  # the mean of its three forms, weighted by their gaps squared
        f_xyz = total((_following(_following(f_ij)) - _following(f_ij)) * gap) / total(gap * gap)

    normal = part(T, 0, 3)
    shear = part(T, 1, 3)
    ii = -2 * f_i * f_i * normal
    ij = f_iij * normal + f_ijj * _following(normal)
    first = f_iij * shear
    second = f_ijj * shear
    third = shear * (f_xyz * ROOT_HALF)
    upper = stacked(
        vec(ii[0], 0.0, 0.0, first[0], 0.0, second[2]),
        vec(0.0, ii[1], 0.0, second[0], first[1], 0.0),
        vec(0.0, 0.0, ii[2], 0.0, second[1], first[2]),
    )
    lower = stacked(
        vec(first[0], second[0], 0.0, ij[0], third[2], third[1]),
        vec(0.0, first[1], second[1], third[2], ij[1], third[0]),
        vec(second[2], 0.0, first[2], third[1], third[0], ij[2]),
    )
    slopes = joined(f_i, f_ij)
    return slopes * T, outer(slopes, slopes) * D + joined(upper, lower)


@jitable
def _exponential(X: Vec) -> Vec:
    """exp(X) - I, by Taylor's series, scaling and squaring."""
    squarings = 0
    while total(X * X) > 1e-3 and squarings < 40:
        X = X * 0.5
        squarings += 1
    series = X * (1 / 7)
    for order in range(6, 0, -1):
        series = (X + product(X, series, 3)) * (1 / order)
    for _ in range(squarings):
        series = composed(series, series)
    return series


@ForEach
def logarithmic_strain(point: int, strains: Array) -> None:
    """In place, from (F F' - I) / 2 to ln V."""
    spectrum = jacobi(load(strains, point, 6), strains)
    Q = _nine_entries(3, spectrum)
    log_stretches = log1p(2 * part(spectrum, 0, 3)) * 0.5
    store(strains, point, to_voigt(product(transposed(Q, 3) * tiled(log_stretches, 3), Q, 3)))


@cache
def at_finite_strain(flow: Flow, gives_cauchy_stress: bool) -> NonlinearLaw:
    """The return's stress is Kirchhoff's. If it is to be Cauchy's, which is that over det Fe, the symmetry is lost.

    After the history, the state has Fp^-1 - (I - inelastic strain). So zeros go on from a state at small strain.
    """
    parts = parts_of(flow.linear)
    mapping = return_map(flow)
    size = flow.history_size

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        history = part(state, 0, size)
        g_plastic = _nine_entries(size, state) - inelastic_strain(history)
        g_thermal, volume = undoing(parts.thermal_strain(mapping.material(values, row), point))
        g = composed(g_thermal, g_plastic)
        h = composed(H, g)

        spectrum = jacobi(to_voigt(green_strain(h)), row)
        principal = part(spectrum, 0, 3)
        Q = _nine_entries(3, spectrum)  # its rows are the principal axes
        N = transposed(Q, 3)
        R = rotation(Q)
        log_stretches = log1p(2 * principal) * 0.5
        trial_strain = product(log_stretches, part(R, 0, 18), 3)
        T, D, new_history = mapping.respond(trial_strain, history, values, row, point)

        step = inelastic_strain(new_history) - inelastic_strain(history)
        if total(abs(step)) > 0:  # Fe keeps its rotation, and its stretch becomes the exponential of the elastic strain
            unstretching = from_mandel(product(expm1(-log_stretches), part(R, 0, 18), 3))
            g_plastic = composed(g_plastic, composed(unstretching, _exponential(from_mandel(trial_strain) - step)))
        new_state = joined(new_history, g_plastic + inelastic_strain(new_history))

        if gives_cauchy_stress:
            volume *= exp(total(log_stretches))
        S, L = _on_green_strain(principal, product(R, T, 6) * volume, turned(D, R) * volume)
        P, A = first_piola(N + product(h, N, 3), N + product(g, N, 3), S, L)
        if gives_cauchy_stress:
            A += outer(P, inverse_transpose(plus_identity(H, 1.0))[0])
        return P, A, new_state

    return NonlinearLaw(
        update=update,
        state_size=size + FINITE_STATE_SIZE,
        is_symmetric=not gives_cauchy_stress,
        flows=True,
        is_rate_dependent=flow.rule.is_rate_dependent,
    )
