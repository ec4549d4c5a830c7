"""What both commands do about their output."""

import atexit
import sys


def keep_output_clean() -> None:
    """Once Numba has used colorama, that adds an escape code at exit. Under Open MPI it reaches files and pipes too."""
    if "colorama.initialise" in sys.modules:
        atexit.unregister(sys.modules["colorama.initialise"].reset_all)
