"""What happens in one cell: a basis and a law, joined by a formulation. The kernels inline these."""
