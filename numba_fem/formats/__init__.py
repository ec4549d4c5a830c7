"""Mesh file formats. A reader gives `Contents`, which `building` turns into a mesh; a writer takes an `Export`."""
