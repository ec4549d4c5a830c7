"""The targets for whole solves, and the Markdown table of measurements against them."""

from targets import duration, markdown

PEERED = "cube", "beam", "contrast"

# Our figure: the peer's, and the least ratios of its time and its memory to ours.
PEERS = {
    **{f"{name}, voxel": (f"torch-fem: {name}, voxel", 10, 20) for name in PEERED},
    **{f"{name}, {form}": (f"torch-fem: {name}, general", 3, 3) for name in PEERED for form in ("general", "shuffled")},
    "30^3 cube, general": ("pyamg: 30^3 cube, general", 2, None),
}

MOST_ITERATIONS = {
    f"{name}, {form}": 50 if name == "contrast" else 20 if form == "voxel" else 35
    for name in PEERED
    for form in ("voxel", "general", "shuffled")
}

# Our figure: a smaller problem's, and the most that each quantity may grow by.
GROWTH = {
    **{name: (f"{name}, small", {"iterations": 1.5}) for name in MOST_ITERATIONS},
    "65^3 cube, general": ("30^3 cube, general", {"seconds": 13, "peak_bytes": 11}),
}
QUANTITIES = {"iterations": "iterations", "seconds": "time", "peak_bytes": "memory"}

# The most seconds without the copy to the host, and the most bytes an unknown.
LIMITS = {"cantilever": (2, 120)}


def _verdicts(name, figures):
    """(what was measured, the target, whether it is met)"""
    figure = figures[name]
    peer, faster, leaner = PEERS.get(name, (None, None, None))
    for key, least, word in ("seconds", faster, "faster"), ("peak_bytes", leaner, "less memory"):
        if peer in figures and least:
            ratio = figures[peer][key] / figure[key]
            yield f"{ratio:.3g}x {word}", f"{least}x", ratio >= least
    if name in MOST_ITERATIONS:
        yield f"{figure['iterations']} iterations", MOST_ITERATIONS[name], figure["iterations"] <= MOST_ITERATIONS[name]
    smaller, limits = GROWTH.get(name, (None, {}))
    for key, most in limits.items() if smaller in figures else ():
        ratio = figure[key] / figures[smaller][key]
        yield f"{ratio:.3g}x the smaller one's {QUANTITIES[key]}", f"{most}x", ratio <= most
    if name in LIMITS:
        (most_seconds, most_bytes), seconds = LIMITS[name], figure["seconds"] - figure["copy_seconds"]
        size = figure["peak_bytes"] / figure["unknowns"]
        yield f"{duration(seconds)} without the copy", duration(most_seconds), seconds < most_seconds
        yield f"{size:.0f} bytes an unknown", most_bytes, size < most_bytes


def table(figures):
    rows = []
    for name, figure in figures.items():
        verdicts = [f"{found} ({target}{'' if met else ', MISSED'})" for found, target, met in _verdicts(name, figures)]
        memory = f"{figure['peak_bytes'] / 1e9:.3g} GB" if "peak_bytes" in figure else ""
        iterations = f"{figure['iterations']:,}" if "iterations" in figure else ""
        if not name.endswith("small"):
            rows.append(
                [name, f"{figure['unknowns']:,}", iterations, duration(figure["seconds"]), memory, "; ".join(verdicts)]
            )
    return markdown(["Solve", "Unknowns", "Iterations", "Time", "Memory", "Measured (target)"], rows)
