"""The kernel language: formulas that compile for the CPU and a GPU alike, and the two kinds of kernel."""
