"""The internal forces and the tangent of a nonlinear solid, in the total Lagrangian form, and the loads that follow it.

A batch of cells passes through four kernels: `kinematics`, `points` (the law), `forces` and `columns`. Only the second
knows the law, so a new law compiles nothing else.
"""
