"""The targets for work on host memory, and the Markdown table of measurements against them."""

from targets import duration, least_ratio, markdown

SUFFIX = ", host memory"  # of the hardware's name, so that these figures have a file of their own
IN_SEQUENCE, BOTH_WAYS = "pinned upload, kernel and download in sequence", "pinned copies both ways at once"
HOST_COPIES = "its copies on the host alone"
PLAIN_DOWNLOAD, PYTORCH = "the driver's copy to a new array", "PyTorch, from and to NumPy"

# Our figure, its peer, and the least ratio of the peer's time to ours.
RATIOS = [
    ("`double` of a `HostBuffer`, in place", IN_SEQUENCE, 1.35),
    ("pipeline: `double` of a registered array", BOTH_WAYS, 0.85),
    ("pipeline: `double` of a plain array", BOTH_WAYS, 0.85),
    ("pipeline: `double` of a plain array", HOST_COPIES, None),
    ("pipeline: a result to a new array", PLAIN_DOWNLOAD, None),
    ("pipeline: `mlp(x)` of a plain array", PYTORCH, None),
]


def _speed(figure):
    return f"{duration(figure['seconds'])}, {figure['bytes'] / figure['seconds'] / 1e9:.3g} GB/s"


def table(figures):
    rows = []
    for name, peer, least in RATIOS:
        if name in figures and peer in figures:
            gain = figures[peer]["seconds"] / figures[name]["seconds"]
            target = least_ratio(gain, least)
            rows.append([name, _speed(figures[name]), f"{peer}: {_speed(figures[peer])}", f"{gain:.3g}x", target])
    return markdown(["Work", "Time", "Against", "Ratio", "Target"], rows)
