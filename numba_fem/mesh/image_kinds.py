"""Telling a grey scan from an image of labels, where both hold whole numbers from 0 up.

A grain's label fills a region or a few, and its number says nothing of its neighbours'. A grey level is scattered
over the image, and lies next to similar levels.
"""

from enum import Enum, auto
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEWEST_GREY_LEVELS = 5
_MOST_PHASES = 16  # labels that may each be scattered over the image
_MOST_MIXED_PHASES = 100  # the same, if they run from 1 without a gap and neighbours are not alike
_SAMPLE_EDGES = {2: 332, 3: 48}  # by dimension, with about as many voxels


class ImageKind(Enum):
    """What the values of an image seem to be."""

    MASK = auto()  # booleans
    LABELS = auto()
    GREY = auto()  # taken as labels, for want of a threshold
    THRESHOLDED = auto()


def kind_of(image: NDArray[Any]) -> ImageKind:
    """Classify an image that was given no threshold."""
    if image.dtype == np.bool_:
        return ImageKind.MASK
    return ImageKind.GREY if image.max() >= _FEWEST_GREY_LEVELS and _is_grey(image) else ImageKind.LABELS


def _is_grey(image: NDArray[Any]) -> bool:
    image = image.T if image.flags.f_contiguous else image
    values = _distinct_values(image)
    has_voids = values[0] == 0
    values = values[values > 0]
    if len(values) < 2:
        return False
    are_few = len(values) <= _MOST_PHASES
    if len(values) < _FEWEST_GREY_LEVELS and not has_voids and values[0] > 1 and np.diff(values).max() > _MOST_PHASES:
        return True  # a scan without noise: a dark background that is not 0, and a bright solid
    span = values[-1] - values[0]
    are_numbered = 2 * len(values) > span / np.gcd.reduce(np.diff(values))  # with few gaps, as labels are
    if are_few and are_numbered:
        return False

    block = np.atleast_3d(_busiest_block(image))
    median_step, restlessness = _step_statistics(block)
    regions_per_value = _region_count(block) / max(len(np.unique(block[block != 0])), 1)
    is_gradual = median_step <= span / 6
    is_noisy = restlessness > 0.75
    if not are_numbered and median_step <= span / 32 and regions_per_value > 2:
        return True  # faint noise on levels that are far apart
    if len(values) < _FEWEST_GREY_LEVELS:
        return False
    if are_few:
        return bool(is_noisy or (is_gradual and restlessness > 0.4))
    if not is_gradual and len(values) == values[-1] <= _MOST_MIXED_PHASES:
        return False
    if is_noisy:  # as are grains of a voxel or two, but each of those has a number of its own
        return bool(not are_numbered or regions_per_value > 1.5)
    return bool(is_gradual and regions_per_value > 12)


def _distinct_values(image: NDArray[Any]) -> NDArray[np.int64]:
    """The image's values, in increasing order. Only the first of a run of equal voxels needs sorting."""
    firsts = []
    for layer in image:
        flat = layer.ravel()
        firsts.append(np.unique(np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])))
    return np.unique(np.concatenate(firsts)).astype(np.int64)


def _busiest_block(image: NDArray[Any]) -> NDArray[np.int64]:
    """The block with the most steps, among those that cover the image."""
    edge = _SAMPLE_EDGES[image.ndim]
    starts = [[min(start, max(length - edge, 0)) for start in range(0, length, edge)] for length in image.shape]
    blocks = (image[tuple(slice(start, start + edge) for start in corner)] for corner in product(*starts))
    busiest = max(blocks, key=lambda block: sum(np.count_nonzero(_steps(block, axis)) for axis in range(image.ndim)))
    return busiest.astype(np.int64)


def _steps(block: NDArray[Any], axis: int) -> NDArray[np.bool_]:
    """Whether there is a step between each pair of neighbours along `axis`, which becomes the first axis."""
    layers = np.moveaxis(block, axis, 0)
    return np.asarray((layers[1:] != layers[:-1]) & (layers[1:] != 0) & (layers[:-1] != 0))


def _step_statistics(block: NDArray[np.int64]) -> tuple[float, float]:
    """The median height of the steps, and the share of them that the next voxel follows with another.

    A step is a pair of face neighbours that differ, neither of them 0.
    """
    heights = []
    followed = 0
    followable = 0
    for axis in range(3):
        layers = np.moveaxis(block, axis, 0)
        steps = _steps(block, axis)
        heights.append(np.abs(np.diff(layers, axis=0))[steps])
        followed += int(np.count_nonzero(steps[:-1] & steps[1:]))
        followable += int(np.count_nonzero(steps[:-1] & (layers[2:] != 0)))
    height = np.concatenate(heights)
    median = float(np.median(height)) if height.size else np.inf
    return median, followed / max(followable, 1)


def _region_count(block: NDArray[np.int64]) -> int:
    """The number of regions, which are voxels of one value that are joined face to face.

    They are counted on a grid twice as fine, where an entry between two equal voxels joins them.
    """
    from scipy import ndimage

    fine = np.zeros([2 * length - 1 for length in block.shape], np.bool_)
    fine[::2, ::2, ::2] = block != 0
    for axis in range(3):
        layers = np.moveaxis(block, axis, 0)
        np.moveaxis(fine, axis, 0)[1::2, ::2, ::2] = (layers[1:] == layers[:-1]) & (layers[1:] != 0)
    return int(ndimage.label(fine)[1])
