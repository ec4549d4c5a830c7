"""MED, the format of Salome and code_aster."""
