"""Partitions, halo exchange and distributed meshes. Importing it does not start MPI."""
