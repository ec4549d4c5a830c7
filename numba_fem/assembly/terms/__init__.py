"""The terms of a weak form."""
