"""The targets for several ranks, and the Markdown table of measurements against them. A name ends with its ranks."""

from targets import duration, markdown

LEAST_GAINS = {
    "CPU matvec, general: 2": 1.7,
    "CPU matvec, voxel: 2": 1.7,
    "CPU solve, cube, general: 8": 5,
    "GPU matvec, mock: 2": 2,
    "GPU matvec, elasticity: 2": 2,
}
MOST_ITERATIONS = 1.3  # on 4 ranks, over 1
PARTITION, MOST_SECONDS, MOST_BALANCE = "partition by rcb, 100^3 shuffled: 8", 2, 1.02


def _row(name, figure, figures):
    work, _, ranks = name.rpartition(": ")
    alone, against, targets = figures.get(f"{work}: 1", figure), "1 rank", []
    quantity, peer = "seconds" if "seconds" in figure else "peak_bytes", alone
    if seconds := figure.get("through_the_host_seconds"):
        peer, against = {"seconds": seconds}, f"through the host ({duration(seconds)})"
    gain = peer[quantity] / figure[quantity]
    if name in LEAST_GAINS:
        targets.append((f"{LEAST_GAINS[name]}x", gain >= LEAST_GAINS[name]))
    if ranks == "4" and "iterations" in figure:
        targets.append(
            (f"iterations {MOST_ITERATIONS}x", figure["iterations"] <= MOST_ITERATIONS * alone["iterations"])
        )
    if name == PARTITION:
        targets.append(
            (
                f"{MOST_SECONDS} s, balance {MOST_BALANCE}",
                figure["seconds"] < MOST_SECONDS and figure["balance"] <= MOST_BALANCE,
            )
        )
    notes = {
        "iterations": lambda count: f"{count} iterations",
        "distribute_seconds": lambda seconds: f"`distribute` {duration(seconds)}",
        "balance": lambda balance: f"balance {balance:.3f}",
        "interface": lambda nodes: f"interface {nodes:,} nodes",
    }
    return [
        work,
        ranks,
        duration(figure["seconds"]) if quantity == "seconds" else f"{figure['peak_bytes'] / 1e6:,.0f} MB",
        "" if peer is figure else f"{gain:.3g}x over {against}",
        "; ".join(text + ("" if is_met else ", MISSED") for text, is_met in targets),
        ", ".join(note(figure[key]) for key, note in notes.items() if key in figure),
    ]


def table(figures):
    rows = [_row(name, figure, figures) for name, figure in sorted(figures.items())]
    return markdown(["Work", "Ranks", "Measured", "Gain", "Target", "Notes"], rows)
