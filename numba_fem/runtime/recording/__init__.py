"""Plain Python, run once on recording scalars, then differentiated and compiled as straight-line code."""
