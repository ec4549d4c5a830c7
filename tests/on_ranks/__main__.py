import importlib
import os
import sys
import time

from on_ranks import COMM

module, os.environ["NUMBA_FEM_DEVICE"], *chosen = sys.argv[1:]
checks = {
    name: check
    for name, check in vars(importlib.import_module(f"on_ranks.{module}")).items()
    if name.startswith("check_")
}
for name in chosen or checks:
    started = time.perf_counter()
    checks[name]()
    if COMM.rank == 0:
        print(f"{name}: {time.perf_counter() - started:.1f} s", flush=True)
if COMM.allreduce(1) == COMM.size and COMM.rank == 0:
    print(f"{len(chosen or checks)} checks passed on {COMM.size} ranks")
