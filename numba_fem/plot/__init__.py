"""Drawing surfaces, from plain arrays."""
