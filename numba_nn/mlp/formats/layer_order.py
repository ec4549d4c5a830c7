"""The order of a state dict's layers. The order in the file says nothing, since safetensors sorts by name."""

import re
from collections import defaultdict
from collections.abc import Collection

from numba_fem.runtime.errors import InputError
from numba_nn.opening import listing

Shapes = dict[str, tuple[int, ...]]

# Limits on the search, which is exponential in the number of series.
_MAX_STEPS = 20_000
_MAX_COPIED = 4_000_000


def layer_order(shapes: Shapes) -> list[str]:
    """Orders the layers. Names that differ only in numbers go by those, and the shapes (out, in) settle the rest."""
    series = _series(shapes)
    if len(series) == 1:
        return series[0]
    chains = _chains(series, shapes)
    if chains is not None and len(chains) == 1:
        head = _possible_head(series, chains[0], shapes)
        if head is None:
            return chains[0]
        cause = f"{head} keeps the width, so it may as well be a second head as a link in {chains[0]}"
    elif chains:
        cause = f"their shapes chain in several ways, such as {chains[0]} and {chains[1]}"
    else:
        sizes = [f"{name} ({shapes[name][1]} to {shapes[name][0]})" for names in series for name in names]
        cause = f"{'nor do their shapes' if chains is None else 'their shapes do not chain'}: {listing(sizes)}"
    raise InputError(f"the names do not give the layers' order, and {cause}; list those to run, in order, as layers=")


def _possible_head(series: list[list[str]], chain: list[str], shapes: Shapes) -> str | None:
    """Finds an inner series that keeps the width, and so might be a side branch, unless it is named "hidden"."""
    for names in series:
        is_inside = chain[0] not in names and chain[-1] not in names
        if is_inside and shapes[names[0]][1] == shapes[names[-1]][0] and not re.search("hid|mid", names[0].lower()):
            return names[0]
    return None


def _series(names: Collection[str]) -> list[list[str]]:
    """Groups the names that differ only in their numbers, each group in numeric order."""
    numbered: dict[tuple[str, ...], dict[tuple[int, ...], str]] = defaultdict(dict)
    for name in sorted(names):
        # Keras counts dense, dense_1, dense_2. Elsewhere a bare name may as well be the last.
        spelled = re.sub(r"\bdense$", "dense_0", name) if f"{name}_1" in names else name
        parts = re.split("([0-9]+)", spelled)
        words = tuple(parts[::2])
        numbers = tuple(map(int, parts[1::2]))
        numbered[(name,) if numbers in numbered[words] else words][numbers] = name  # fc1 and fc01 have no order
    return [[members[numbers] for numbers in sorted(members)] for members in numbered.values()]


def _chains(series: list[list[str]], shapes: Shapes) -> list[list[str]] | None:
    """Finds up to two orders in which the shapes fit and each series keeps its order. None means that it gave up."""
    chains: list[list[str]] = []
    chain: list[str] = []
    pending = [(0, "", (0,) * len(series))]  # a chain's length, its last layer, and its count of each series
    copied = 0
    for _ in range(_MAX_STEPS + len(shapes)):
        if not pending or len(chains) == 2:
            return chains
        length, last, used = pending.pop()
        chain[max(length - 1, 0) :] = [last] if length else []
        if length == len(shapes):
            chains.append(chain.copy())
        for index, (names, count) in enumerate(zip(series, used, strict=True)):
            if count < len(names) and (not length or shapes[names[count]][1] == shapes[last][0]):
                pending.append((length + 1, names[count], (*used[:index], count + 1, *used[index + 1 :])))
                copied += len(series)
                if copied > _MAX_COPIED:
                    return None
    return None
