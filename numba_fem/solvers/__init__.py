"""The linear solver that every analysis uses, from a bilinear form and its constraints to a solution."""
