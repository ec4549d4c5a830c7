"""Compiles every form of every kernel to machine code, with no GPU: `python tests/compile_for_cards.py 8.0 9.0 12.0`.

It also holds each against the card's shared memory. Compute capabilities below 7.5 need CUDA 12.
"""

import argparse
import multiprocessing
import os
import re
import sys
import warnings
from collections import defaultdict
from unittest.mock import patch

from numba.cuda.cudadrv import nvvm

from every_form import plan_finite_elements, plan_networks
from every_kernel import gpu_kernel_names
from numba_fem.runtime.compiler import toolchain
from stand_ins import SHARED_BYTES, Planner, name_of


def ptx_for(kernel, signature, capabilities):
    """For each card. Numba's passes, which are the same for all, run once."""
    first, *others = sorted(capabilities)
    with patch.object(nvvm, "compile_ir", wraps=nvvm.compile_ir) as compile_ir:
        codes = {first: toolchain.to_ptx(kernel.on_gpu.py_func, signature, first, kernel.bounds)}
    modules, options = compile_ir.call_args
    for capability in others:
        ptx = nvvm.compile_ir(*modules, **options | {"arch": "compute_{}{}".format(*capability)})
        codes[capability] = toolchain.finished(ptx.decode().strip("\0"), capability)
    return codes


def require_machine_code(ptx, capability, dynamic_bytes):
    assert re.search(r"\.target sm_{}{}a?\b".format(*capability), ptx)
    assert toolchain.to_cubin(ptx, capability).startswith(b"\x7fELF")
    needed = dynamic_bytes + sum(map(int, re.findall(r"\.shared .*\.b8 [\w$]+\[(\d+)\]", ptx)))
    assert needed <= SHARED_BYTES[capability], f"{needed:,} bytes of shared memory are too many for {capability}"


def problem_with(index):
    (kernel, signature), cards = FORMS[index]
    try:
        for capability, ptx in ptx_for(kernel, signature, cards).items():
            require_machine_code(ptx, capability, cards[capability])
    except Exception as error:
        return f"{name_of(kernel)}{signature!s:.300}: {getattr(error, 'log', str(error)):.600}"
    return None


def forms_for(capabilities):
    """Each with the cards that choose it, and the most dynamic shared memory that it asks of them."""
    forms = defaultdict(dict)
    for planner in map(Planner, capabilities):
        plan_finite_elements(planner)
        plan_networks(planner)
        for form, nbytes in planner.forms.items():
            forms[form][planner.capability] = nbytes
    missed = gpu_kernel_names() | gpu_kernel_names("numba_nn")
    assert not (missed := missed - {name_of(kernel) for kernel, _ in forms} - _newer_than(capabilities)), missed
    return forms


def _newer_than(capabilities):
    on_tensor_cores = {"attention_tensor.attend_on_tensor_cores", "fused_tensor.fused_mlp_on_tensor_cores"}
    on_hopper = set() if (9, 0) in capabilities else {"hopper_gemm.hopper_gemm", "layer_norm_clusters.normalise_rows"}
    in_one = set() if max(capabilities) >= (9, 0) else {"kernel.begin_step", "kernel.decode_step"}
    return on_hopper | in_one | (on_tensor_cores if max(capabilities) < (8, 0) else set())


if __name__ == "__main__":
    known = {"{}.{}".format(*capability): capability for capability in SHARED_BYTES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cards", nargs="+", choices=known, help="compute capabilities")
    parser.add_argument("--only", default="", help="a regular expression for names such as gemm.gemm")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at once")
    options = parser.parse_args()
    wanted, cuda = [known[card] for card in options.cards], "CUDA {}.{}".format(*toolchain.versions()["nvJitLink"])
    if not set(wanted) <= set(toolchain.capabilities()):
        parser.error(f"{cuda} does not compile for all of these")
    with warnings.catch_warnings(action="ignore"):
        FORMS = [item for item in forms_for(wanted).items() if re.search(options.only, name_of(item[0][0]))]
    print(f"compiling {len(FORMS)} forms with {cuda}", flush=True)
    failures = 0
    with multiprocessing.get_context("fork").Pool(options.jobs) as workers:  # kernels cannot be pickled
        for problem in filter(None, workers.imap(problem_with, range(len(FORMS)), 8)):
            failures += 1
            print(problem, flush=True)
    print(*(f"{card}: {sum(known[card] in cards for _, cards in FORMS)} forms" for card in options.cards), sep="\n")
    sys.exit(f"{failures} failed" if failures else 0)
