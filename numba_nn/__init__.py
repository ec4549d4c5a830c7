"""Neural-network inference on the `numba_fem` runtime. It has no public names yet."""

__all__: list[str] = []
