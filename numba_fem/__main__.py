"""`python -m numba_fem` is the numba-fem command."""

import sys

from numba_fem.cli import main

if __name__ == "__main__":
    sys.exit(main())
