"""Operators, vectors and iterative solvers. Knows no mesh."""
