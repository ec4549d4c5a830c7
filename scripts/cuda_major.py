"""Prints the CUDA version, 12 or 13, whose extra fits this machine, and nothing if it has no usable GPU.

The Makefile runs it before anything is installed, so it loads one file of the package and not the package.
"""

import runpy
from pathlib import Path

if __name__ == "__main__":
    cards = runpy.run_path(str(Path(__file__).parents[1] / "numba_fem/runtime/device/cards.py"))
    found = cards["survey"]()
    print(found.fitting_major(0) if found.cards and found.cuda[0] >= cards["LEAST_CUDA"] else "")
