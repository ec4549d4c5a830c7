"""The targets for operators, and the Markdown table of measurements against them."""

# Our figure, the figure that it is compared with, and the least ratio of their time to ours.
RATIOS = [
    ("general matrix_free, float64", "cuSPARSE CSR, float64", 6),
    ("general matrix_free, float32", "cuSPARSE CSR, float32", 7),
    ("shuffled matrix_free, float64", "cuSPARSE CSR, float64", 4),
    ("shuffled matrix_free, float32", "cuSPARSE CSR, float32", 4),
    ("turned matrix_free, float64", "cuSPARSE CSR, float64", None),
    ("turned matrix_free, float32", "cuSPARSE CSR, float32", None),
    ("voxel matrix_free, float64", "cuSPARSE CSR, float64", 16),
    ("voxel matrix_free, float32", "cuSPARSE CSR, float32", 18),
    ("stored K @ x, float64", "cuSPARSE CSR, float64", 1.35),
    ("stored K @ x, float32", "cuSPARSE CSR, float32", None),
    ("assemble_matvec, 128^3", "voxel matrix_free, float32", 1 / 1.2),
    ("assemble_matvec, 4^3", "matrix_free @ x, 4^3", 1 / 1.2),
    ("general matrix_free", "SciPy CSR", 2),
    ("shuffled matrix_free", "SciPy CSR", None),
    ("voxel matrix_free", "SciPy CSR", 5),
    ("stored K @ x", "SciPy CSR", None),
    ("assemble", "scikit-fem", 50),
]

# The start of our figure's name, and the most seconds.
LIMITS = [
    ("assemble, pattern included", 0.060),
    ("assemble, values alone", 0.015),
    ("host cost of apply, same arrays", 12e-6),
]

CEILING = "device copy"


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def least_ratio(gain, least):
    return f"{least:.3g}x{'' if gain >= least else ', MISSED'}" if least else ""


def _bandwidth(figure, figures):
    if "bytes" not in figure or CEILING not in figures:
        return ""
    rate, ceiling = (item["bytes"] / item["seconds"] for item in (figure, figures[CEILING]))
    return f"{rate / 1e9:,.0f} GB/s ({rate / ceiling:.0%})"


def table(figures):
    rows = []
    for name, figure in figures.items():
        seconds, against, ratio, target = figure["seconds"], "", "", ""
        for ours, peer, least in RATIOS:
            if ours == name and peer in figures:
                gain = figures[peer]["seconds"] / seconds
                against, ratio = peer, f"{gain:.3g}x"
                target = least_ratio(gain, least)
        for start, most in LIMITS:
            if name.startswith(start):
                target = f"{duration(most)}{'' if seconds < most else ', MISSED'}"
        rows.append([name, duration(seconds), against, ratio, target, _bandwidth(figure, figures)])
    return markdown(["Work", "Time", "Against", "Ratio", "Target", "Bandwidth"], rows)


def markdown(heads, rows):
    """Without the columns that are empty."""
    columns = [column for column in zip(heads, ["---"] * len(heads), *rows, strict=True) if any(column[2:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
