"""What a suite runs on."""

import os
import platform
import re
import sys
from datetime import date
from importlib import metadata
from pathlib import Path

from numba_fem.runtime import get_device
from numba_fem.runtime.device.driver import api, check

_OURS = "numpy", "scipy", "numba", "numba-cuda"
_PEERS = "torch", "torchfem", "transformers", "cupy", "pyamg", "skfem"
_DISTRIBUTIONS = {"torchfem": "torch-fem", "skfem": "scikit-fem"}


def new_run(suite):
    about = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", about)
    hardware = re.sub(r"\((R|TM)\)| Processor", "", model[1]) if model else platform.machine()
    vectors = " with AVX-512" if "avx512f" in about else " with AVX2" if "avx2" in about else ""
    processor = f"{len(os.sched_getaffinity(0))} cores of {hardware}{vectors}"
    software = {"python": platform.python_version(), **{name: metadata.version(name) for name in _OURS}}
    if suite.startswith("gpu"):
        hardware, driver = get_device("cuda").model, check(api.cuDriverGetVersion())
        software["CUDA"] = f"{driver // 1000}.{driver % 1000 // 10}"
    run = {"suite": suite, "hardware": hardware, "date": date.today().isoformat(), "processor": processor}
    return run | {"software": software, "whole": False, "figures": {}}


def loaded_peers():
    names = {_DISTRIBUTIONS.get(name, name): sys.modules[name] for name in _PEERS if name in sys.modules}
    return {name: getattr(module, "__version__", None) or metadata.version(name) for name, module in names.items()}
