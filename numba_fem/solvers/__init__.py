"""The linear solver that every analysis uses, from a weak form and its constraints to a solution."""
