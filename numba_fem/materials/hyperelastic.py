"""Materials from a user's strain energy, or from a trained network."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.at_rest import AT_ORIGIN, NotFinite, rest_of
from numba_fem.materials.differentiation import (
    RecordedStress,
    elastic_gradient,
    energy_listing,
    law_inputs,
    law_of,
    stress_of_energy,
)
from numba_fem.materials.material import in_range
from numba_fem.materials.network_weights import is_function, network_layers, require_same_function
from numba_fem.materials.nonlinear import Constitutive, Elasticity
from numba_fem.materials.rubber import invariants, require_nlgeom
from numba_fem.materials.user_functions import recorded_results
from numba_fem.materials.written import Examined, Transcript, WrittenMaterial, argument_count, with_its_line
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.recording.context import Unrecordable
from numba_fem.runtime.recording.listing import Listing
from numba_fem.runtime.recording.scalars import Value, as_values, inputs, substituted

_ROUNDING = 1e-12  # of a stress, beside the stiffness
_NOTICEABLE = 1e-6
_KINKED = "relu", "leaky_relu", "hardtanh"

_TRIAL_H = 1e-3 * np.array([[3.0, 1.0, -2.0], [0.5, -1.0, 1.5], [2.5, -0.5, 1.0]])
_TRIAL_ROTATION = np.array([[2.0, -1.0, 2.0], [2.0, 2.0, -1.0], [-1.0, 2.0, 2.0]]) / 3


class Hyperelastic(WrittenMaterial):
    """A material from its strain energy per volume at rest, `energy(F, p)`, written in plain Python.

    F is the deformation gradient, a 3 x 3 array. `p` has the `parameters`, which are a list or a dict. Each is a number
    or has a value per cell. The stress and the tangent are found by differentiating the energy, and are compiled for
    the CPU or the GPU. `density` and `expansion` are as for `Elastic`.

    >>> from numba_fem.tensor import ddot, det, log
    >>> def energy(F, p):
    ...     mu, lam = p
    ...     return mu / 2 * (ddot(F, F) - 3) - mu * log(det(F)) + lam / 2 * log(det(F)) ** 2
    >>> Hyperelastic(energy, [1.0, 50.0])
    Hyperelastic(energy=<function energy>, parameters=[1.0, 50.0])
    """

    __all__: tuple[str, ...] = ("energy",)
    _name = "the energy"

    def __init__(
        self,
        energy: Callable[..., Any],
        parameters: Any = (),
        density: ArrayLike | None = None,
        expansion: ArrayLike | None = None,
    ) -> None:
        self._define(energy, parameters, density, expansion)

    @property
    def energy(self) -> Callable[..., Any]:
        """The function that was given."""
        return self.function

    def _transcript(self) -> Transcript:
        forms = {2: "energy(F, p)"} | ({} if self.constant_names else {1: "energy(F)"})
        count = argument_count(self.function, "energy", forms)

        def call(energy: Callable[..., Any]) -> list[Value]:
            arguments = inputs("F", 9).reshape(3, 3), self._as_given(inputs("values", len(self.constant_names)))
            W = energy(*arguments[:count])
            if W is None or np.size(W) != 1:
                raise Unrecordable(f"it must return one number, not {W if W is None else f'shape {np.shape(W)}'}")
            return list(as_values(W).flat)

        return Transcript(*recorded_results(self.function, "energy", call))

    def _examine(self, transcript: Transcript) -> Examined:
        values = self.numbers(self.properties())
        listing = _listing(transcript.results, len(values), is_stress_free=False)
        as_written = Listing([inputs("F", 9), inputs("values", len(values))], [transcript.results])
        try:
            rest = rest_of(listing, values, transcript.row, self._name, **self._loads())
        except NotFinite as error:
            raise with_its_line(error, as_written, transcript.row, np.eye(3).ravel(), error.values) from None
        if rest.stress > _NOTICEABLE:
            warn(
                f"{self._name} has a stress at F = I, which is {rest.stress:.3g} of its stiffness, so the body will "
                "deform without a load. If that is not meant, use isochoric invariants, or add a term in log(J)"
            )
        self._try_deformed(listing, as_written, transcript.row)
        return Examined(transcript=transcript, at_rest=rest.material, is_stress_free=rest.stress <= _ROUNDING)

    def _try_deformed(self, listing: Listing, as_written: Listing, row: Floats) -> None:
        """An objective energy has P(Q F) = Q P(F) for any rotation Q."""
        values = np.ravel(self._samples(1))
        F = np.eye(3) + _TRIAL_H
        (P, A, _), (rotated, _, _) = (
            listing.evaluate(row, (each - np.eye(3)).ravel(), [0.0], values, AT_ORIGIN)
            for each in (F, _TRIAL_ROTATION @ F)
        )
        if not np.isfinite(P).all():
            line = as_written.source_of_nan(row, F.ravel(), values)
            warn(f"{self._name} is NaN at a strain of 0.003. Tensor functions need a symmetric tensor\n  {line}")
        elif not np.abs(rotated - (_TRIAL_ROTATION @ P.reshape(3, 3)).ravel()).max() <= _NOTICEABLE * np.abs(A).max():
            warn(
                f"{self._name} changes when the body is rotated, so it is wrong for large rotations. Write it in terms "
                "of F.T @ F and det(F)"
            )

    def constitutive(self, properties: dict[str, Any], elasticity: Elasticity, nlgeom: bool) -> Constitutive:
        require_nlgeom(self, nlgeom)
        examined = self.examined()
        values = self.numbers(properties)
        listing = _listing(examined.transcript.results, len(values), is_stress_free=examined.is_stress_free)
        return Constitutive(law=law_of(listing), values=values, row=examined.transcript.row)

    def recorded_stress(self, nlgeom: bool) -> RecordedStress:
        """It counts as free of stress at rest only if it is so for other parameters too."""
        examined = self.examined()
        results, row = examined.transcript
        values = np.ravel(self._samples(1))
        count = len(values)
        nudges = np.random.default_rng(0).uniform(0.01, 0.02, count)
        others = values + nudges * np.where(values, values, 1)
        P, A, _ = _listing(results, count, is_stress_free=False).evaluate(row, np.zeros(9), [0.0], others, AT_ORIGIN)
        is_stress_free = examined.is_stress_free and bool(np.abs(P).max() <= _ROUNDING * np.abs(A).max())
        return RecordedStress(
            law=law_of(_listing(results, count, is_stress_free=is_stress_free)),
            P=stress_of_energy(partial(_energy_at, results), law_inputs(count)),
            row=row,
            rest_point=AT_ORIGIN,
        )

    def _arguments(self) -> dict[str, Any]:
        return {"energy": self.function, "parameters": self._parameters(), **self._loads()}


@lru_cache(maxsize=64)
def _listing(results: tuple[Value], value_count: int, is_stress_free: bool) -> Listing:
    return energy_listing(partial(_energy_at, results), law_inputs(value_count), is_stress_free)


def _energy_at(results: tuple[Value, ...], F: Any, values: Any) -> Value:
    return substituted(results, dict(zip(inputs("F", 9), F.flat, strict=True)))[0]


def _neural_energy(mlp: Any, F: Any, p: Any) -> Value:
    I1, I2, J = invariants(F)
    return mlp([I1 - 3, I2 - 3])[0] + p["bulk"] / 2 * (J - 1) ** 2


def _detached(array: Any) -> Any:
    return array.detach() if hasattr(array, "detach") else array


class NeuralMaterial(Hyperelastic):
    """Rubber with the energy mlp([I1 - 3, I2 - 3]) + bulk/2 (J - 1)^2, of the isochoric invariants.

    `mlp` is a `numba_nn.MLP` with two inputs, one output and smooth activations. It runs inside the solve, in float64.
    Other weights need no compiling. `bulk`, `density` and `expansion` are numbers, or have a value per cell.
    """

    __all__ = "bulk", "mlp", "weights", "with_weights"
    _name = "the network's energy"

    mlp: Any

    def __init__(
        self, mlp: Any, bulk: ArrayLike, density: ArrayLike | None = None, expansion: ArrayLike | None = None
    ) -> None:
        if not (hasattr(mlp, "widths") and hasattr(mlp, "activations")):
            raise InputError(f"mlp must be a numba_nn.MLP, not {type(mlp).__name__}: see MLP(weights, biases, ...)")
        if (mlp.widths[0], mlp.widths[-1]) != (2, 1):
            raise InputError(
                f"mlp must take the 2 inputs I1 - 3 and I2 - 3, and give 1 output, but has {mlp.widths[0]} and "
                f"{mlp.widths[-1]}. For other inputs, call it in the energy of a Hyperelastic"
            )
        self.__dict__["mlp"] = mlp
        parameters = {"bulk": in_range(bulk, "bulk (the bulk modulus)", 0)}
        self._define(partial(_neural_energy, mlp), parameters, density, expansion)
        for name in [name for name in mlp.activations if name.partition("(")[0] in _KINKED][:1]:
            warn(
                f"the slope of {name} jumps, and so does this network's stress: Newton's method may fail. Train it "
                "with a smooth activation, such as softplus or tanh"
            )

    @property
    def bulk(self) -> float | Floats:
        """The bulk modulus at rest."""
        bulk: float | Floats = self.numbers(self.properties())[0]
        return bulk

    @property
    def weights(self) -> list[Floats]:
        """Copies in float64 of each layer's weight and bias in turn, as PyTorch's `parameters()` lists them."""
        layers = zip(self.mlp.weights, self.mlp.biases, strict=True)
        return [np.array(array, np.float64) for layer in layers for array in layer]

    def with_weights(self, weights: Any) -> NeuralMaterial:
        """The same material with other `weights`: such a list, all of it in one flat array, or a module of PyTorch's.

        A module must have the mlp's activations. A bias that is left out stays as it is. The new `mlp` is in float64.
        """
        arrays = [finite_numbers(_detached(array), "weights") for array in self.matched(weights)]
        if is_function(weights):
            require_same_function(weights, self.mlp, np.concatenate(arrays, axis=None))
        *hidden, output = self.mlp.activations
        mlp = type(self.mlp)(arrays[::2], arrays[1::2], hidden, output=output, dtype=np.float64, device=self.mlp.device)
        return NeuralMaterial(mlp, self.bulk, self.density, self.expansion)

    def matched(self, weights: Any) -> list[Any]:
        """A user's arrays or tensors, in the order and the shapes of its own `weights`."""
        if not all(step.is_dense and step.source == index for index, step in enumerate(self.mlp.steps)):
            raise InputError("only a chain of dense layers can be given other weights, and this mlp has more than that")
        own = self.weights
        if hasattr(weights, "shape"):
            ends = np.cumsum([array.size for array in own]).tolist()
            if tuple(weights.shape) != (ends[-1],):
                raise InputError(f"the weights in one array must have shape ({ends[-1]},), not {tuple(weights.shape)}")
            return [weights[end - array.size : end].reshape(array.shape) for array, end in zip(own, ends, strict=True)]
        if isinstance(weights, str | Mapping) or not (np.iterable(weights) or hasattr(weights, "named_parameters")):
            raise InputError(f"the weights must be a list, one flat array or a module, not {type(weights).__name__}")

        layers = network_layers(weights)
        shapes = [tuple(array.shape) for layer in layers for array in layer if array is not None]
        given = [kept if array is None else array for array, kept in zip(chain(*layers), own, strict=False)]
        if 2 * len(layers) != len(own) or [tuple(array.shape) for array in given] != [one.shape for one in own]:
            raise InputError(f"the weights must have the mlp's shapes, {[one.shape for one in own]}, not {shapes}")
        return given

    def recorded_stress(self, nlgeom: bool) -> RecordedStress:
        given = law_inputs(1)
        slopes = inputs("slopes", 2)
        I1, I2, _ = invariants(np.eye(3) + elastic_gradient(given)[0])
        P = stress_of_energy(lambda F, values: _neural_energy(lambda x: [slopes @ x], F, {"bulk": values[0]}), given)
        return super().recorded_stress(nlgeom)._replace(P=P, arguments=(I1 - 3, I2 - 3), slopes=tuple(slopes))

    def _arguments(self) -> dict[str, Any]:
        return {"mlp": self.mlp.widths, "bulk": self.bulk, **self._loads()}
