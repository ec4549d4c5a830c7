"""The targets for real models, and the Markdown table of measurements against them."""

from targets import duration, least_ratio, markdown

SUFFIX = ", models"  # of the hardware's name, so that these figures have a file of their own
MODES, READING = "ten modes, general", "reading a deck of 1M cells"
CUBE, CALCULIX = "30^3 cube deck, whole process", "30^3 cube deck, CalculiX's direct solver"

MOST_SECONDS = {MODES: 5, READING: 10}
PEERS = {CUBE: (CALCULIX, 5)}


def _verdict(name, figures):
    seconds, (peer, least) = figures[name]["seconds"], PEERS.get(name, (None, None))
    if name in MOST_SECONDS:
        return f"{duration(MOST_SECONDS[name])}{'' if seconds < MOST_SECONDS[name] else ', MISSED'}"
    if peer in figures:
        gain = figures[peer]["seconds"] / seconds
        return f"{least_ratio(gain, least)}; it is {gain:.3g}x"
    return ""


def table(figures):
    rows = []
    for name, figure in figures.items():
        counts = [f"{figure[key]:,}" if key in figure else "" for key in ("unknowns", "iterations")]
        rows.append([name, *counts, duration(figure["seconds"]), _verdict(name, figures)])
    return markdown(["Work", "Unknowns", "Iterations", "Time", "Target"], rows)
