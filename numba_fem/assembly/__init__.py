"""From a mesh and a material to operators and load vectors."""
