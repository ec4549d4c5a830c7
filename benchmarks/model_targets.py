"""The targets for real models, and the Markdown table of measurements against them."""

from targets import duration, least_ratio, markdown

SUFFIX = ", models"  # of the hardware's name, so that these figures have a file of their own
MODES, READING = "ten modes, general", "reading a deck of 1M cells"
CUBE, CALCULIX = "30^3 cube deck, whole process", "30^3 cube deck, CalculiX's direct solver"
BRACKET, BRACKET_TORCH = "tet10 bracket", "tet10 bracket, torch-fem"
BRACKET_DECK, BRACKET_CALCULIX = "tet10 bracket deck, whole process", "tet10 bracket deck, CalculiX's direct solver"

MOST_SECONDS = {MODES: 5, READING: 10, BRACKET: 2, "demo, first run": 60, "demo, from the cache": 4}
MOST_ITERATIONS = {BRACKET: 80}
PEERS = {CUBE: (CALCULIX, 5), BRACKET: (BRACKET_TORCH, 3), BRACKET_DECK: (BRACKET_CALCULIX, 3)}


def _verdicts(name, figures):
    seconds, (peer, least) = figures[name]["seconds"], PEERS.get(name, (None, None))
    if most := MOST_SECONDS.get(name):
        yield f"{duration(most)}{'' if seconds < most else ', MISSED'}"
    if most := MOST_ITERATIONS.get(name):
        yield f"{most} iterations{'' if figures[name]['iterations'] <= most else ', MISSED'}"
    if peer in figures:
        gain = figures[peer]["seconds"] / seconds
        yield f"{least_ratio(gain, least)} (it is {gain:.3g}x)"


def table(figures):
    rows = []
    for name, figure in figures.items():
        counts = [f"{figure[key]:,}" if key in figure else "" for key in ("unknowns", "iterations")]
        rows.append([name, *counts, duration(figure["seconds"]), "; ".join(_verdicts(name, figures))])
    return markdown(["Work", "Unknowns", "Iterations", "Time", "Target"], rows)
