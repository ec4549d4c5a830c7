"""Independent answers in float64, from NumPy and SciPy alone."""
