"""Plots of our speed over each peer's."""

from itertools import groupby

from comparison import rounded
from tables import peer_name, title

FASTER = "#2b6cb0"
SLOWER = "#e69f00"
_ROW_HEIGHT = 0.19
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "same ids each time", "font.size": 8}


def _bar(axes, place, item):
    colour = SLOWER if item.ratio < 1 else FASTER
    axes.plot([1, item.ratio], [place, place], color=colour, linewidth=2, marker="o", markevery=[1], markersize=5)
    left = item.row.figure.replace("`", "")
    right = f"{rounded(item.ratio)}x against {peer_name(item.row).rpartition(': ')[2]}"
    style = {"transform": axes.get_yaxis_transform(), "va": "center"}
    axes.text(-0.02, place, left, ha="right", **style)
    axes.text(1.02, place, right, **style)


def draw(items, path):
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    items = [item for item in items if item.is_race]
    with matplotlib.rc_context(_STYLE):
        figure = Figure()
        axes = figure.add_axes((0, 0, 1, 1), xscale="log", yticks=[])
        place = 0
        for heading, group in groupby(items, lambda item: f"{title(item.run)}, {item.run['hardware']}"):
            place += 1.4
            axes.text(
                -0.02, place, heading, transform=axes.get_yaxis_transform(), ha="right", va="center", weight="bold"
            )
            for item in group:
                place += 1
                _bar(axes, place, item)
        figure.set_size_inches(3.6, _ROW_HEIGHT * (place + 1))
        axes.axvline(1, color="black", linewidth=0.8)
        low, high = axes.get_xlim()
        ticks = [0.1, 0.3, 1, 3, 10, 30, 100] if high / low > 50 else [0.1, 0.2, 0.5, 1, 2, 5, 10, 20]
        axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
        axes.set(xlim=(low, high), ylim=(place + 1, 0.5), xlabel="our speed over the peer's")
        axes.minorticks_off()
        axes.grid(axis="x", color="0.88")
        axes.spines[["left", "right", "top"]].set_visible(False)
        marks = {"faster": FASTER, "slower": SLOWER}
        keys = [Line2D([], [], color=colour, marker="o", label=label) for label, colour in marks.items()]
        axes.legend(handles=keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        figure.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})
