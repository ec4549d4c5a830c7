"""Meshes with typed cells: their generators, checks, selections and topology."""
