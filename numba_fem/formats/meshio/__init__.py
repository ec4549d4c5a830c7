"""Exchange with meshio, whose `Mesh` is read and written as a file would be."""
