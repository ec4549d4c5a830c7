"""Solves whose results have derivatives by their inputs, by the adjoint method. It works on device arrays alone."""
