"""From a weak form to its matrix, its products and its residual, and from a solution to stress."""
