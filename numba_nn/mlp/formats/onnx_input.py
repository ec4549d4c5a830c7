"""The ways to see an ONNX graph's input as samples. A graph does not say which of the axes hold the features."""

import math
from collections.abc import Iterator

import numpy as np

from numba_nn.mlp.formats.folding import Affine
from numba_nn.mlp.formats.onnx_file import OPEN, OnnxGraph
from numba_nn.mlp.formats.onnx_signal import Shape, Signal

_WIDTHS_TRIED = 8


def readings(graph: OnnxGraph, shape: Shape) -> Iterator[Signal]:
    """Yields the readings, the likeliest first: features on the last axis, in columns, on several axes, or on none."""
    rank = len(shape)
    layouts = [range(cut, rank) for cut in reversed(range(rank))]
    if rank == 2:
        layouts.insert(1, range(1))
    for axes in [*layouts, range(0)]:
        for full in _closed(graph, shape, axes):
            sample_shape = tuple(size if axis in axes else 1 for axis, size in enumerate(full))
            if (width := math.prod(sample_shape)) < OPEN:
                yield Signal(shape=full, sample_shape=sample_shape, features=Affine.of_input(width))


def _closed(graph: OnnxGraph, shape: Shape, axes: range) -> Iterator[Shape]:
    """Yields shapes with a size for each of `axes`. An open batch is never one sample, which would hide a mixing."""
    is_open = [shape[axis] >= OPEN for axis in axes]
    if not any(is_open):
        yield shape
    elif all(is_open) and (len(axes) == 1 or (0 not in axes and _flattens_first(graph))):
        for width in _likely_widths(graph) + [1] * (0 not in axes):
            yield (*shape[: axes.start], *[1] * (len(axes) - 1), width, *shape[axes.stop :])


def _flattens_first(graph: OnnxGraph) -> bool:
    operators = (node.operator for node in graph.nodes if node.operator not in ("Constant", "Identity", "Cast"))
    return next(operators, None) in ("Flatten", "Reshape", "Shape")


def _likely_widths(graph: OnnxGraph) -> list[int]:
    """Guesses the input's width from the sizes of the first constants."""
    stored = {node.outputs[0]: node.attributes.get("value") for node in graph.nodes if node.outputs} | graph.constants
    arrays = [stored.get(name) for node in graph.nodes for name in node.inputs]
    sizes = [size for array in arrays if isinstance(array, np.ndarray) for size in array.shape if size > 1]
    return list(dict.fromkeys(sizes))[:_WIDTHS_TRIED]
