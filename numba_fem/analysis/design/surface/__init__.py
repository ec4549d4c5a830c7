"""From a density per cell to a smooth, watertight surface of triangles."""
