"""A network as a function that users call inside their own `@njit` and `@cuda.jit` code."""

import numpy as np

from numba_fem.runtime.compiler.user_kernels import Function, embedded, for_users_kernels
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import scratch
from numba_fem.runtime.lang.jit import Array
from numba_nn.mlp.network import Network
from numba_nn.mlp.sample import STACK_BYTES, cpu_layer, forward_pass, gpu_layer, pack_network

# A GPU sets aside a layer's activations for every thread that it can hold, and the weights are part of the kernel.
GPU_WIDTH = 512
GPU_WORKSPACE = 8 * GPU_WIDTH
GPU_PARAMETERS = 1 << 20


def inline_function(network: Network) -> Function:
    packed = pack_network(network)
    dtype = packed.parameters.dtype
    inputs = network.widths[0]
    outputs = network.widths[-1]
    parameters = embedded(packed.parameters)
    layout = embedded(packed.layout)
    workspace_size = packed.workspace
    on_heap = workspace_size * dtype.itemsize > STACK_BYTES
    nan = dtype.type("nan")
    wrong_sizes = f"this network takes x of {inputs} entries and out of {outputs}"

    def on_cpu() -> Function:
        run = forward_pass(cpu_layer(dtype), dtype, packed.kinds, packed.is_plain)

        def forward(x: Array, out: Array) -> None:
            if len(x) != inputs or len(out) != outputs:
                out[:] = nan  # `prange` can lose an exception
                raise InputError(wrong_sizes)
            if on_heap:
                workspace = np.empty(workspace_size, dtype)
                run(parameters(), layout(), x, out, workspace)
            else:
                run(parameters(), layout(), x, out, scratch(workspace_size, parameters()))

        return forward

    def on_gpu() -> Function:
        _require_small(network, workspace_size)
        run = forward_pass(gpu_layer(dtype), dtype, packed.kinds, packed.is_plain)

        def forward(x: Array, out: Array) -> None:
            if len(x) != inputs or len(out) != outputs:
                for index in range(len(out)):  # a kernel cannot raise
                    out[index] = nan
            else:
                run(parameters(), layout(), x, out, scratch(workspace_size, parameters()))

        return forward

    return for_users_kernels(on_cpu, on_gpu, (inline_function, (network,)))


def _require_small(network: Network, workspace_size: int) -> None:
    widest = max(network.widths[1:])
    count = sum(array.size for array in network.weights + network.biases)
    if widest > GPU_WIDTH or count > GPU_PARAMETERS:
        raise InputError(
            f"inside a GPU kernel, layers may have up to {GPU_WIDTH} outputs and the network {GPU_PARAMETERS:,} "
            f"parameters, but this one has {widest} and {count:,}: call the MLP on a batch instead"
        )
    if workspace_size > GPU_WORKSPACE:
        raise InputError(
            f"inside a GPU kernel, a network may hold {GPU_WORKSPACE:,} numbers at once, but with its input and its "
            f"shortcuts this one holds {workspace_size:,}: call the MLP on a batch instead"
        )
