"""scikit-learn's fitted MLPs, known by their class names so that it need not be imported."""

from typing import Any

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.network import Network, checked_network


def network_of_sklearn(model: Any) -> Network:
    """It computes a regressor's `predict` or a classifier's `predict_proba`; of two classes, the second's column."""
    name, classes = type(model).__name__, {kind.__name__ for kind in type(model).__mro__}
    if "Pipeline" in classes:
        raise InputError(
            "a Pipeline is not taken, since the steps before its MLP, such as a scaler, would be dropped: "
            "pass pipeline[-1], and give the network pipeline[:-1].transform(x)"
        )
    if not classes & {"MLPRegressor", "MLPClassifier"}:
        given = f"the class {model.__name__} itself" if isinstance(model, type) else name
        advice = "; pass its best_estimator_" if hasattr(model, "best_estimator_") else ""
        raise InputError(f"model must be a fitted MLPRegressor or MLPClassifier, not {given}{advice}")
    if not hasattr(model, "coefs_"):
        raise InputError(f"this {name} is not fitted: call its fit first")
    hidden, output = ("sigmoid" if used == "logistic" else used for used in (model.activation, model.out_activation_))
    return checked_network([matrix.T for matrix in model.coefs_], model.intercepts_, hidden, output)
