"""From Python to machine code, and its cache. The private names of Numba and numba-cuda are used only here."""
