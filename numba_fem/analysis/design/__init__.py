"""Topology optimisation on a grid."""
