"""The targets for MLPs, and the Markdown table of measurements against them."""

from targets import duration, least_ratio, markdown

WIDE, NARROW, SMALL = (365, 512, 512, 512, 22), (64, 64, 64, 64, 16), (32, 64, 64, 1)
SUFFIX = ", networks"  # of the hardware's name, so that these figures have a file of their own


def case(widths, dtype, rows):
    return f"{'-'.join(map(str, widths))}, {dtype}, batch {rows:,}"


# A figure's name is "case: what ran". Each of our calls has its peer.
PEERS = {
    "linear(x, w, b)": ("PyTorch eager",),
    "mlp(x)": ("PyTorch eager", "NumPy"),
    "mlp(x, out)": ("PyTorch in a graph",),
}

# The least ratio of the peer's time to ours
RATIOS = {
    **{(case(WIDE, "float32", rows), "PyTorch eager"): 5 for rows in (1, 64, 256)},
    **{(case(WIDE, "float32", rows), "PyTorch in a graph"): 1.3 for rows in (1, 64, 256)},
    (case(WIDE, "float16", 2**16), "PyTorch eager"): 1,
    (case(WIDE, "float32", 2**16), "PyTorch eager"): 0.8,
    (case(NARROW, "float16", 2**20), "PyTorch eager"): 4,
    (case(WIDE, "float32", 1), "NumPy"): 1.5,
    (case(WIDE, "float32", 256), "NumPy"): 1,
}
LIMITS = {f"{case(SMALL, 'float32', 1)}: inline()": 2e-6}


def table(figures):
    rows = []
    for name, figure in figures.items():
        work, _, call = name.partition(": ")
        seconds, against, ratio, target = figure["seconds"], "", "", ""
        for peer in PEERS.get(call, ()):
            if theirs := figures.get(f"{work}: {peer}"):
                gain, least = theirs["seconds"] / seconds, RATIOS.get((work, peer))
                against, ratio = f"{peer}, {duration(theirs['seconds'])}", f"{gain:.3g}x"
                target = least_ratio(gain, least)
        if name in LIMITS:
            target = f"{duration(LIMITS[name])}{'' if seconds < LIMITS[name] else ', MISSED'}"
        if not any(call in peers for peers in PEERS.values()):
            rows.append([work, f"`{call}`", duration(seconds), against, ratio, target])
    return markdown(["Network", "Call", "Time", "Against", "Ratio", "Target"], rows)
