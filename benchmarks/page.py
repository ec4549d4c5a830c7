"""Fills in the tables and plots of docs/performance.md, and the README's headlines, from results/.

`python benchmarks/page.py FILE...` first stores the runs in those files, such as another machine's.
"""

import re
import sys
from pathlib import Path
from statistics import median

import records
from comparison import compare, duration, rounded
from plots import draw
from tables import beside_peer, by_run, caption, markdown, peer_tables
from targets import SUITES, WIDE, case

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/performance.md"
PLOTS = {
    "plots/gpu-fem.svg": ["gpu_solves", "gpu_operators", "gpu_models", "gpu_nonlinear", "gpu_mpi"],
    "plots/gpu-networks.svg": ["gpu_networks", "gpu_gpt2", "gpu_llama"],
    "plots/gpu-bandwidth.svg": ["gpu_transformer_ops", "gpu_host_memory"],
    "plots/cpu.svg": [suite for suite in SUITES if suite.startswith("cpu")],
}
HEADLINES = {
    "Solve a cube of 1.5M unknowns, uniform grid": ("gpu_solves", "cube, voxel"),
    "The same on a distorted mesh": ("gpu_solves", "cube, general"),
    "Solve a sheet-metal box, 261k unknowns": ("gpu_parts", "enclosure: solve"),
    "Solve a bulky housing, 358k unknowns": ("gpu_parts", "housing: solve"),
    "Solve a tet10 bracket of 2.1M unknowns": ("gpu_models", "tet10 bracket"),
    "The whole process on its deck": ("gpu_models", "tet10 bracket deck, from the cache"),
    "The same the first time, with compiling": ("gpu_models", "tet10 bracket deck, first run"),
    "Solve a grid of 1.9 billion unknowns": ("gpu_large_solves", "largest cantilever"),
    "Stretch a rubber cube of 648k unknowns, by a user's law": ("gpu_nonlinear", "neo-Hookean cube, general"),
    "A plastic cube of that size": ("gpu_nonlinear", "J2 cube, general"),
    "The gradient of a solve of 1.5M unknowns, in PyTorch": ("gpu_gradients", "general cube, with set-up"),
    "GPT-2 124M, float16": ("gpu_gpt2", "decode: float16"),
    "Llama-3.2-1B's shape, bfloat16": ("gpu_llama", "Llama-3.2-1B: bfloat16"),
    "MLP 365-512-512-512-22, one sample": ("gpu_networks", f"{case(WIDE, 'float32', 1)}: mlp(x)"),
    "One 512 x 512 layer, one sample": ("gpu_networks", "512-512, float32, batch 1: linear(x, w, b)"),
    "The whole process on the box's deck, two cores": ("cpu_models", "enclosure deck: whole process"),
    "The same for the housing": ("cpu_models", "housing deck: whole process"),
}
_BLOCK = re.compile(r"(<!-- made from the results: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def _newest(runs, suite, figure):
    found = [item for item in compare(runs, suite) if item.row.figure == figure and figure in item.run["figures"]]
    if not found:
        raise ValueError(f"results/ has no figure {figure!r} of the suite {suite}")
    return max(found, key=lambda item: item.run["date"])


def _headlines(runs):
    items = {work: _newest(runs, *source) for work, source in HEADLINES.items()}
    rows = [[work, item.run["hardware"], *beside_peer(item)[1:]] for work, item in items.items()]
    return markdown(["Work", "On", "Ours", "Peer, in the same run", "Ratio"], rows)


def _readers(runs):
    """Sums up the readers' growth in a sentence, since their rows are many and alike."""
    made = []
    for run, items in by_run([item for item in compare(runs, "cpu_readers") if item.is_measured]):
        ratios = [item.ratio for item in items]
        worst = max(items, key=lambda item: item.ratio)
        made.append(
            f"Over {len(items)} kinds of file, ten times the size takes {rounded(min(ratios))} to "
            f"{rounded(worst.ratio)} times as long to read, with a median of {rounded(median(ratios))}. "
            f"The steepest is: {worst.row.figure.partition(':')[0]}."
        )
        made.append(caption(run))
    return "\n\n".join(made)


def _many_gpus(runs):
    """The formula and its constants are those that the page states."""
    rows = []
    for form in "general", "voxel":
        figure = f"{form} matrix_free, float64"
        for nodes in 128, 256:
            kernel = _newest(runs, "gpu_operators", figure).cost(figure) * (nodes / 128) ** 3
            rows.append([form, f"{nodes}^3", duration(kernel)])
            for gpus, faces in (8, 3), (64, 6):
                sent = 24 * faces * nodes**2
                seconds = 2 * sent / 50e9 + max(kernel, 30e-6 + sent / 12.5e9) + kernel * faces / nodes + 40e-6
                rows[-1] += [f"{sent / 1e6:.1f} MB", f"{duration(seconds)}, {gpus * kernel / seconds:.1f}x"]
    return markdown(["Kernel", "Nodes per GPU", "t", "B at 8", "Model at 8", "B at 64", "Model at 64"], rows)


def _block(name, runs):
    makers = {"headlines": _headlines, "cpu_readers": _readers, "many GPUs": _many_gpus}
    if name in makers:
        return makers[name](runs)
    if name not in SUITES:
        raise ValueError(f"{name!r} is neither a suite nor one of {', '.join(makers)}")
    return peer_tables(compare(runs, name)) or "No run is recorded."


def filled(text, runs):
    return _BLOCK.sub(lambda match: f"{match[1]}\n{_block(match[2], runs)}\n\n{match[3]}", text)


def main(files):
    for file in files:
        for run in records.read(Path(file)):
            records.store(run)
    runs = records.read_all()
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8"), runs), encoding="utf-8")
    for name, suites in PLOTS.items():
        draw([item for suite in suites for item in compare(runs, suite)], ROOT / "docs" / name)


if __name__ == "__main__":
    main(sys.argv[1:])
