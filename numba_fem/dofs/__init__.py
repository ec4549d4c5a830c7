"""Degrees of freedom (DoFs): their numbering, Dirichlet values, multi-point constraints and free motions."""
