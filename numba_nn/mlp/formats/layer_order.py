"""The order of a state dict's layers. The order in the file says nothing, since safetensors sorts by name."""

import re
from collections import defaultdict
from collections.abc import Collection

from numba_fem.runtime.errors import InputError
from numba_nn.opening import listing

Shapes = dict[str, tuple[int, ...]]
_MOST_STEPS, _MOST_COPIED = 20_000, 4_000_000  # the search is exponential in the number of series


def layer_order(shapes: Shapes) -> list[str]:
    """Names that differ only in numbers are in numeric order. The shapes, (out, in), must settle the rest."""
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
    """A series inside the chain that the shapes would let the rest pass by, unless it calls itself hidden."""
    for names in series:
        is_inside = chain[0] not in names and chain[-1] not in names
        if is_inside and shapes[names[0]][1] == shapes[names[-1]][0] and not re.search("hid|mid", names[0].lower()):
            return names[0]
    return None


def _series(names: Collection[str]) -> list[list[str]]:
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
    """Up to two orders in which the shapes fit and each series keeps its own order. None if the search gives up."""
    chains: list[list[str]] = []
    chain: list[str] = []
    pending, copied = [(0, "", (0,) * len(series))], 0  # a chain's length, its last layer, and its count of each series
    for _ in range(_MOST_STEPS + len(shapes)):
        if not pending or len(chains) == 2:
            return chains
        length, last, used = pending.pop()
        chain[max(length - 1, 0) :] = [last] if length else []
        if length == len(shapes):
            chains.append(chain.copy())
        for index, (names, count) in enumerate(zip(series, used, strict=True)):
            if count < len(names) and (not length or shapes[names[count]][1] == shapes[last][0]):
                pending.append((length + 1, names[count], (*used[:index], count + 1, *used[index + 1 :])))
                if (copied := copied + len(series)) > _MOST_COPIED:
                    return None
    return None
