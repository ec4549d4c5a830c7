"""Conditions, solves and their results."""
