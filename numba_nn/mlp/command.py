"""numba-nn mlp."""

import itertools
import json
import math
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.parser import Parser
from numba_nn.mlp.formats.payload import Batch, read_payload
from numba_nn.mlp.model import MLP
from numba_nn.mlp.network import Network, checked_network
from numba_nn.ops.arguments import PRECISIONS

NAME = "mlp"
HELP = """Check and time an MLP on each batch of a payload.

It prints the times and the largest differences from the expected outputs as JSON. A large difference is no failure."""
EXAMPLES = ["", "payload.json --dtype float16"]

WARMUP_CALLS = 10
TIMED_CALLS = 100
EXAMPLE_WIDTHS = 365, 512, 512, 512, 22
EXAMPLE_BATCHES = 1, 64, 256


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    payload = "a JSON file of layers and batches (default: a random network)"
    add("payload", nargs="?", type=Path, metavar="PAYLOAD", help=payload)
    add("--dtype", choices=PRECISIONS, default="float32", help="the precision (default: float32)")
    parser.add_device()


def run(options: Namespace) -> bool:
    print(json.dumps(_report(options.payload, options.dtype, options.device)))
    return True


def _report(path: Path | None, dtype: str, device: DeviceLike) -> dict[str, Any]:
    """Measures a payload, or the example. A figure that is not finite becomes None, which JSON can hold."""
    network, batches = _example() if path is None else read_payload(path)
    mlp = MLP(network.weights, network.biases, dtype=dtype, device=device)
    seconds_by_size: dict[int, float] = {}
    errors_by_size: dict[int, list[float]] = {}
    for batch in batches:
        rows = len(batch.input)
        seconds_by_size[rows], error = _measured(mlp, batch)
        errors_by_size.setdefault(rows, []).append(error)
    errors = [error for of_size in errors_by_size.values() for error in of_size]
    return {
        "lang": "Python/Numba",
        "device": mlp.device.model,
        "timed_iters": TIMED_CALLS,
        "warmup_iters": WARMUP_CALLS,
        "max_abs_diff": _finite(np.max(errors, initial=0)),
        "batches": {
            str(rows): {
                "forward_ms": 1e3 * seconds,
                "us_per_state": 1e6 * seconds / rows if rows else None,
                "max_abs_diff": _finite(np.max(errors_by_size[rows])),
            }
            for rows, seconds in seconds_by_size.items()
        },
    }


def _measured(mlp: MLP, batch: Batch) -> tuple[float, float]:
    """Returns the mean time of a call on arrays that are on the model's device, and the largest error."""
    device = mlp.device
    shape = batch.expected.shape
    x = device.upload(batch.input.astype(mlp.dtype)).reshape(batch.input.shape)
    out = device.empty(batch.expected.size, mlp.dtype).reshape(shape)
    for calls in WARMUP_CALLS, TIMED_CALLS:
        started = time.perf_counter()
        for _ in range(calls):
            mlp(x, out)
        device.synchronize()
    seconds = (time.perf_counter() - started) / TIMED_CALLS
    return seconds, np.abs(device.download(out) - batch.expected).max() if out.size else 0.0


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _example() -> tuple[Network, list[Batch]]:
    """Returns a random network and batches, with the outputs that NumPy gives in float64."""
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, math.sqrt(2 / a), (b, a)) for a, b in itertools.pairwise(EXAMPLE_WIDTHS)]
    biases = [rng.normal(0, 0.1, len(weight)) for weight in weights]
    batches = []
    for rows in EXAMPLE_BATCHES:
        x = rng.standard_normal((rows, EXAMPLE_WIDTHS[0]))
        y = np.einsum("ri,oi->ro", x, weights[0]) + biases[0]  # the threads of BLAS would still spin in the timing
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            y = np.einsum("ri,oi->ro", np.maximum(y, 0), weight) + bias
        batches.append(Batch(input=x, expected=y))
    return checked_network(weights, biases, "relu", None), batches
