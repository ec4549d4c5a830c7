"""Nonlinear statics: how a step is loaded, and the increments in which it is solved."""
