"""XDMF 2 and 3."""
