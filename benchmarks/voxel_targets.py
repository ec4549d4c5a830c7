"""The targets for images, homogenisation and optimisation, and the Markdown table of measurements against them."""

from targets import duration, markdown

SUFFIX = ", voxels"  # of the hardware's name, so that these figures have a file of their own
SPHERES, HUNDRED_STEPS = "homogenize 256^3 spheres", "100 steps on 128 x 64 x 64"
LARGE_STEP, LATE_STEP = "a step on 512 x 256 x 256, mean of 100", "the same, mean of the last 20"
SMALL_STEP, SCIPY_STEP = "a step on 64 x 32 x 32, mean of 20", "the same in SciPy"

MOST_SECONDS = {SPHERES: 5, HUNDRED_STEPS: 5, LARGE_STEP: 1, LATE_STEP: 1}
MOST_BYTES = {LARGE_STEP: 150}


def _row(name, figures):
    figure, verdicts = figures[name], []
    seconds, per_unknown = figure["seconds"], figure.get("peak_bytes", 0) / figure["unknowns"]
    if most := MOST_SECONDS.get(name):
        verdicts.append(f"{duration(most)}{'' if seconds < most else ', MISSED'}")
    if most := MOST_BYTES.get(name):
        verdicts.append(f"{most} bytes{'' if per_unknown < most else ', MISSED'}")
    if name == SMALL_STEP and SCIPY_STEP in figures:
        verdicts.append(f"none; it is {figures[SCIPY_STEP]['seconds'] / seconds:.3g}x faster")
    counts = [f"{figure[key]:,}" if key in figure else "" for key in ("unknowns", "iterations")]
    return [name, *counts, duration(seconds), f"{per_unknown:.0f}" if per_unknown else "", "; ".join(verdicts)]


def table(figures):
    heads = ["Work", "Unknowns", "Iterations", "Time", "Bytes an unknown", "Target"]
    return markdown(heads, [_row(name, figures) for name in figures])
