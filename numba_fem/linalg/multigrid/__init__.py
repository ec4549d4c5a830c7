"""Multigrid: one V-cycle, and two ways to build its levels."""
