"""Building a mesh from what the readers of `formats` find in a file."""
