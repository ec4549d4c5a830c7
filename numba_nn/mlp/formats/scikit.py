"""scikit-learn's fitted MLPs and the affine steps around them, known by class name so that it need not be imported."""

from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats.folding import Affine
from numba_nn.mlp.formats.unfolding import folded_network
from numba_nn.mlp.network import Network, checked_network

_SCALERS = ("StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler")
_ACTIVATIONS = {"logistic": "sigmoid"}  # where scikit-learn's name differs from ours


def network_of_sklearn(model: Any) -> Network:
    """Returns a regressor's `predict` or a classifier's `predict_proba`; of two classes, the second's column."""
    return folded_network(_predicted(model, None))


def _predicted(model: Any, x: Affine | None) -> Affine:
    """Applies a model to x. x is None for the input itself, whose width only the first step knows."""
    if _is(model, "Pipeline"):
        *transformers, last = _steps(model) or [None]
        for step in transformers:
            x = _transformed(step, x)
        return _predicted(last, x)
    if _is(model, "TransformedTargetRegressor"):
        _require_fitted(model, "regressor_")
        return _unscaled(model.transformer_, _predicted(model.regressor_, x))
    if not _is(model, "MLPRegressor", "MLPClassifier"):
        given = f"the class {model.__name__} itself" if isinstance(model, type) else type(model).__name__
        advice = "; pass its best_estimator_" if hasattr(model, "best_estimator_") else ""
        raise InputError(f"model must be a fitted MLPRegressor or MLPClassifier, not {given}{advice}")
    _require_fitted(model, "coefs_")
    hidden = _ACTIVATIONS.get(model.activation, model.activation)
    output = _ACTIVATIONS.get(model.out_activation_, model.out_activation_)
    mlp = checked_network([matrix.T for matrix in model.coefs_], model.intercepts_, hidden, output)
    x = _input_of(model, mlp.widths[0], x)
    for name, weight, bias, activation in zip(mlp.names, mlp.weights, mlp.biases, mlp.activations, strict=True):
        x = x.through(name, weight).shifted(bias)
        x = x if activation == "identity" else x.activated(activation)
    return x


def _transformed(step: Any, x: Affine | None) -> Affine | None:
    if _is(step, "Pipeline"):
        for inner in _steps(step):
            x = _transformed(inner, x)
        return x
    if type(step).__name__ not in (*_SCALERS, "PCA"):  # a subclass may transform in any way
        raise InputError(
            f"the Pipeline's {type(step).__name__} cannot be folded into the weights, as {', '.join(_SCALERS)} and PCA "
            "can: pass pipeline[-1], and give the network pipeline[:-1].transform(x)"
        )
    _require_fitted(step, "n_features_in_")
    x = _input_of(step, step.n_features_in_, x)
    if _is(step, "PCA"):
        x = x.shifted(-step.mean_).through("PCA", step.components_)
        deviation = np.maximum(np.sqrt(step.explained_variance_), np.finfo(step.explained_variance_.dtype).eps)
        return x.scaled(1 / deviation) if step.whiten else x
    scale, shift = _scaling(step)
    x = x.scaled(scale).shifted(shift)
    if getattr(step, "clip", False):
        low, high = getattr(step, "feature_range", (-1, 1))
        return x.activated(f"hardtanh({float(low)}, {float(high)})")
    return x


def _unscaled(transformer: Any, y: Affine) -> Affine:
    """Applies the transformer's `inverse_transform`."""
    if _is(transformer, "Pipeline"):
        for step in reversed(_steps(transformer)):
            y = _unscaled(step, y)
        return y
    if _is(transformer, "FunctionTransformer") and transformer.inverse_func in (None, np.exp, np.expm1):
        if transformer.inverse_func is None:
            return y
        return y.activated("exp").shifted(-1 if transformer.inverse_func is np.expm1 else 0)
    if type(transformer).__name__ not in _SCALERS:
        raise InputError(
            f"the targets' {type(transformer).__name__} cannot be folded into the weights: "
            "pass model.regressor_, and give the network's result to model.transformer_.inverse_transform"
        )
    scale, shift = _scaling(transformer)
    return y.shifted(-shift).scaled(1 / scale)


def _scaling(scaler: Any) -> tuple[Any, Any]:
    """Returns the scale and shift with which the scaler computes scale * x + shift."""
    if _is(scaler, "MinMaxScaler"):
        return np.float64(scaler.scale_), scaler.min_
    scale = 1.0 if scaler.scale_ is None else 1 / np.float64(scaler.scale_)
    if getattr(scaler, "with_mean", False):
        return scale, -scale * scaler.mean_
    if getattr(scaler, "with_centering", False):
        return scale, -scale * scaler.center_
    return scale, 0.0


def _input_of(step: Any, width: int, x: Affine | None) -> Affine:
    if x and x.width != width:
        raise InputError(f"the {type(step).__name__} takes {width} features, but the step before it gives {x.width}")
    return x or Affine.of_input(width)


def _steps(pipeline: Any) -> list[Any]:
    return [step for _, step in pipeline.steps if step not in (None, "passthrough")]


def _is(model: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(model).__mro__)


def _require_fitted(model: Any, attribute: str) -> None:
    if not hasattr(model, attribute):
        raise InputError(f"this {type(model).__name__} is not fitted: call its fit first")
