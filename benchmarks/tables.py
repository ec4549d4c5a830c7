"""Markdown tables of the measured figures.

The manual's tables set each figure beside its peer. The benchmarks' own report adds the targets:
`python tables.py FOLDER` prints it for the results in that folder.
"""

import sys
from itertools import groupby
from pathlib import Path

import records
from comparison import QUANTITIES, SPEEDS, compare_all, duration, rounded, size
from targets import CEILINGS, COPY

HEADS = ["Figure", "Ours", "Peer", "Ratio"]
ABSENT = "NOT MEASURED"
_NOTES = {
    "unknowns": "{:,} unknowns".format,
    "newton_iterations": "{:,} Newton steps".format,
    "iterations": "{:,} iterations".format,
    "peak_bytes": size,
    "file_bytes": lambda nbytes: f"a file of {size(nbytes)}",
    "distribute_seconds": lambda seconds: f"`distribute` {duration(seconds)}",
    "balance": "balance {:.3f}".format,
    "interface": "interface {:,} nodes".format,
    "perplexity": "perplexity {}".format,
}


def markdown(heads, rows):
    """Formats a table, without its empty columns."""
    rule = ["---"] * len(heads)
    columns = [column for column in zip(heads, rule, *rows, strict=True) if any(column[2:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def peer_name(row):
    """Returns the peer's name, without the parts that it shares with our figure's."""
    shared = [*row.figure.split(": "), row.figure.partition(", ")[0]]
    return ": ".join(part for part in row.peer.split(": ") if part not in shared)


def title(run):
    return run["suite"].partition("_")[2].replace("_", " ").replace("gpt2", "GPT-2").replace("mpi", "MPI")


def _shown(item, name):
    cost = item.cost(name)
    show = QUANTITIES[item.row.of][1]
    return ABSENT if cost is None else show(cost)


def _ratio(item):
    if item.ratio is None:
        return ""
    if item.row.most:
        return f"{rounded(item.ratio)}x as much"
    return f"{rounded(item.ratio)}x, **slower**" if item.is_slower else f"{rounded(item.ratio)}x"


def _target(item):
    row = item.row
    if row.most:
        show = QUANTITIES[row.of][1]
        target = f"at most {row.most}x" if row.peer else f"at most {show(row.most)}"
    else:
        target = f"{row.least:.3g}x" if row.least else ""
    return f"{target}, **MISSED**" if item.is_missed else target


def beside_peer(item):
    """Returns the cells under `HEADS`."""
    row = item.row
    name = row.figure if row.of in SPEEDS else f"{row.figure}: {row.of}"
    peer = f"{peer_name(row)}: {_shown(item, row.peer)}" if row.peer else ""
    return [name, _shown(item, row.figure), peer, _ratio(item)]


def cells(item):
    """Returns the cells under `HEADS`, and the target."""
    return [*beside_peer(item), _target(item)]


def _share_of_copy(item):
    figures = item.run["figures"]
    if item.row.of != "time" or not all("bytes" in figures.get(name, {}) for name in (COPY, item.row.figure)):
        return ""
    cost, show = QUANTITIES["bandwidth"]
    copy = cost(figures[COPY])
    share = f"{copy / cost(figures[item.row.figure]):.0%} of {show(copy)}"
    peer = figures.get(item.row.peer, {})
    return f"{share} (the peer {copy / cost(peer):.0%})" if "bytes" in peer else share


def _notes(rows):
    """Lists what else was recorded of the figure that these rows show."""
    first = rows[0]
    figure = first.run["figures"].get(first.row.figure, {})
    shown = {"peak_bytes" if item.row.of == "memory" else item.row.of for item in rows}
    return ", ".join(note(figure[key]) for key, note in _NOTES.items() if key in figure and key not in shown)


def caption(run):
    """Names the hardware, the date and the software."""
    machine = run["processor"]
    if run["suite"].startswith("gpu"):
        machine = f"{run['hardware']}, in a host with {run['processor'] or 'an unrecorded processor'}"
    software = ", ".join(f"{name} {version}" for name, version in run["software"].items())
    return f"<sub>{machine}, on {run['date']}: {software}.</sub>"


def _rows_with_targets(group):
    first, *others = group
    return [[*cells(first), _share_of_copy(first), _notes(group)], *([*cells(item), "", ""] for item in others)]


def _rows_beside_peers(group):
    """Gives a figure one row, and one more for each other cost that does not fit in its notes."""
    first, *rest = group
    others = [item for item in rest if item.row.of not in (first.row.of, *_NOTES)]
    notes = _notes([first, *others])
    for item in rest:
        if item.row.of == "iterations" and item.row.peer:
            notes = notes.replace("iterations", f"iterations ({beside_peer(item)[2]})")
    return [[*beside_peer(first), _share_of_copy(first), notes], *([*beside_peer(item), "", ""] for item in others)]


def by_run(items):
    runs = {id(item.run): item.run for item in items}
    return [(run, [item for item in items if item.run is run]) for run in runs.values()]


def _tables(items, heads, rows_of):
    made = []
    for run, its_items in by_run(items):
        rows = []
        for _, group in groupby(its_items, lambda item: item.row.figure):
            rows += rows_of(list(group))
        made += [markdown([*heads, "Share of a copy", "Notes"], rows), caption(run)]
    return "\n\n".join(made)


def peer_tables(items):
    """Makes the manual's tables, one per run."""
    return _tables(items, HEADS, _rows_beside_peers)


def summary(items):
    """Lists what is missed, slower than its peer, or not measured."""
    judged = [item for item in items if item.is_measured and (item.row.least or item.row.most)]
    made = [f"{sum(not item.is_missed for item in judged)} of {len(judged)} measured targets are met."]

    kinds = {
        "These are missed:": [item for item in items if item.is_missed],
        "These are slower than their peers too:": [item for item in items if item.is_slower and not item.is_missed],
        "These have not been measured:": [item for item in items if not item.is_measured],
    }
    for heading, chosen in kinds.items():
        if chosen:
            rows = [[f"{title(item.run)}, {item.run['hardware']}", *cells(item)] for item in chosen]
            made += [heading, markdown(["Suite", *HEADS, "Target"], rows)]

    near = [item.ratio for item in items if item.is_race and item.row.peer in CEILINGS and not item.is_missed]
    below = [ratio for ratio in near if ratio < 1]
    if below:
        made.append(
            f"Another {len(below)} meet their targets, but are slower than a bare copy of their bytes, "
            f"at {min(below):.0%} of its rate or more."
        )
    return "\n\n".join(made)


def report(runs):
    """Makes the benchmarks' own report, with the targets."""
    items = compare_all(runs)
    made = []
    for suite, group in groupby(items, lambda item: item.run["suite"]):
        made += [f"## {suite}", _tables(list(group), [*HEADS, "Target"], _rows_with_targets)]
    return "\n\n".join([*made, "## In all", summary(items)])


if __name__ == "__main__":
    print(report(records.read_all(*map(Path, sys.argv[1:]))))
