"""Gmsh's MSH format."""
