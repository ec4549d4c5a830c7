"""The kernels that run an element's formulas over many cells: products, rows of the matrix, and their layouts."""
