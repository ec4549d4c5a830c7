"""The targets for GPT-2 and its operations, and the Markdown tables of measurements against them."""

from targets import duration, least_ratio, markdown

SUFFIX = ", GPT-2"  # of the hardware's name, so that these figures have a file of their own
EAGER, GRAPH, COMPILED = "transformers", "PyTorch in a graph", "torch.compile in a graph"
COPY, LEAST_OF_COPY = "copy: a copy by PyTorch", 0.8

# Our figure: its peer, and the least ratio of the peer's time to ours. A name is "work: what ran".
RATIOS = {
    "decode: float16": [(f"decode: {COMPILED}, float16", 2)],
    "decode: float32": [(f"decode: {GRAPH}, float32", 2.5), (f"decode: {EAGER}, float32", 1.5)],
    "decode: float32 with int8": [(f"decode: {EAGER}, float32", 3)],
    "decode: float32 with int4": [(f"decode: {EAGER}, float32", None)],
    "prefill: float16": [(f"prefill: {EAGER} in a graph, float16", 0.7)],
    "prefill: float32": [(f"prefill: {EAGER} in a graph, float32", None), (f"prefill: {EAGER}, float32", None)],
}


def _speed(name, figure):
    if "bytes" in figure:
        return f"{figure['bytes'] / figure['seconds'] / 1e9:,.0f} GB/s"
    rate = 1 / figure["seconds"]
    return f"{rate:,.{int(rate < 1000)}f} tokens/s" if name.startswith("decode") else duration(figure["seconds"])


def _comparison(name, figures):
    """The peer, our speed over its speed, and the target."""
    ours = figures[name]
    if "bytes" in ours and COPY in figures:
        return COPY, ours["bytes"] / ours["seconds"] * figures[COPY]["seconds"] / figures[COPY]["bytes"], LEAST_OF_COPY
    for peer, least in RATIOS.get(name, []):
        if peer in figures:
            return peer, figures[peer]["seconds"] / ours["seconds"], least
    return None


def table(figures):
    rows, peers = [], {COPY, *(peer for pairs in RATIOS.values() for peer, _ in pairs)}
    for name, figure in figures.items():
        if name not in peers:
            against = ["", "", ""]
            if comparison := _comparison(name, figures):
                peer, gain, least = comparison
                target = least_ratio(gain, least)
                against = [f"{peer.partition(': ')[2]}: {_speed(peer, figures[peer])}", f"{gain:.3g}x", target]
            rows.append([*name.split(": "), _speed(name, figure), *against, f"{figure.get('perplexity', '')}"])
    return markdown(["Work", "Precision", "Speed", "Against", "Ratio", "Target", "Perplexity"], rows)
