"""Meshes, their generators, selections and files."""
