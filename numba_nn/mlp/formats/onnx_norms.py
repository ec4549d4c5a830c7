"""A LayerNorm or an RMSNorm that an ONNX graph spells out, recognised at the node that divides by sigma."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from numba_nn.mlp.formats import formulas
from numba_nn.mlp.formats.folding import Affine, Vector
from numba_nn.mlp.formats.formulas import Formula
from numba_nn.mlp.formats.onnx_file import OnnxNode
from numba_nn.mlp.formats.onnx_signal import Refusal, Signal

_LARGEST = float(np.finfo(np.float32).max)
_ROUNDING = 1e-12  # relative, in maps that are composed in float64


def spelled_norm(node: OnnxNode, operands: list[Any]) -> Affine | Refusal | None:
    """Recognises weight * u / sqrt(c mean(u^2) + eps), where u is z - mean(z) or z, for an earlier value z."""
    if node.operator not in ("Mul", "Div") or not all(isinstance(operand, Signal) for operand in operands):
        return None
    a, b = operands
    if node.operator == "Div":
        found = _norm(a.features, {z: formulas.inverse(root) for z, root in b.spellings.items()})
    else:
        found = _norm(a.features, b.spellings) or _norm(b.features, a.spellings)
    for numerator, factor in (a, b), (b, a):
        if not found and isinstance(numerator.features, Affine) and any(map(_has_root, factor.spellings.values())):
            return Refusal(node, "it is neither (x - mean) / sqrt(variance + eps) nor x / sqrt(mean(x^2) + eps)")
    return found


def _has_root(formula: Formula) -> bool:
    return any(name in ("sqrt", "rsqrt") for factors, _ in formula for name, _ in factors)


def _norm(numerator: Any, factor: Mapping[Affine, Formula | None]) -> Affine | None:
    if not isinstance(numerator, Affine):
        return None
    for norm in "layer_norm", "rms_norm":  # the first is also the second, of z - mean(z)
        for z, formula in reversed(list(factor.items())):
            found = formulas.inverse_deviation(formula or (), centred=norm == "layer_norm")
            if not found or (z.source, z.width) != (numerator.source, numerator.width):
                continue
            scale, eps = found
            mean = z.summed().scaled(1 / z.width).picked(np.zeros(z.width, int))
            weight = _ratios(numerator, z.plus(mean.scaled(-1)) if norm == "layer_norm" else z)
            if weight is not None and 0 <= eps <= _LARGEST:
                return z.normalised(norm, eps).scaled(scale * weight)
    return None


def _ratios(a: Affine, b: Affine) -> Vector | None:
    """Returns the factors with which a = factors * b, if there are any."""
    rows_a, rows_b = (np.column_stack([each.matrix(), each.bias]) for each in (a, b))
    largest = np.arange(b.width), np.abs(rows_b).argmax(axis=1)
    ratios: Vector = np.where(rows_b[largest], rows_a[largest] / rows_b[largest], 1)
    errors = np.abs(rows_a - ratios[:, None] * rows_b).max(axis=1)
    return ratios if (errors <= _ROUNDING * np.abs(rows_a).max(axis=1)).all() else None
