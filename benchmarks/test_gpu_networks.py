"""MLPs against PyTorch, both on its tensors. Neither uses TF32."""

from functools import partial
from itertools import cycle

import pytest

import numba_nn as nn
from networks import expected, random_mlp
from targets import GPU_LAYERS, GPU_NETWORKS, WIDE, case

MOST_ERROR = {"float32": 1e-4, "float16": 3e-2}


@pytest.mark.parametrize("call", ["PyTorch eager", "mlp(x)", "PyTorch in a graph", "mlp(x, out)"])
@pytest.mark.parametrize(("widths", "dtype", "rows"), list(GPU_NETWORKS))
def test_batch(measure, torch, gpu, widths, dtype, rows, call):
    from torch_peers import replaying, sequential

    mlp = random_mlp(widths, dtype=dtype, device=gpu)
    model, x = sequential(mlp), torch.randn(rows, widths[0], device="cuda", dtype=getattr(torch, dtype))
    out = x.new_empty(rows, widths[-1])
    torch.cuda.synchronize()
    calls = {"PyTorch eager": lambda: model(x), "mlp(x)": lambda: mlp(x), "mlp(x, out)": lambda: mlp(x, out)}
    work = calls.get(call) or replaying(lambda: model(x))
    sampled = slice(None, None, rows // 1000 | 1)
    assert abs(work()[sampled].cpu().numpy() - expected(mlp, x[sampled].cpu().numpy())).max() < MOST_ERROR[dtype]
    name = f"{case(widths, dtype, rows)}: {call}"
    measure(name, work, calls=200 if rows < 1000 else 20, wait=torch.cuda.synchronize)


@pytest.mark.parametrize("call", ["PyTorch eager", "mlp(x)"])
def test_a_new_address_each_call(measure, torch, gpu, call):
    from torch_peers import sequential

    mlp, inputs = random_mlp(WIDE, device=gpu), torch.randn(200, 1, WIDE[0], device="cuda")
    model, turns = mlp if call == "mlp(x)" else sequential(mlp), cycle(inputs.unbind())
    results = torch.stack([model(x) for x in inputs]).cpu().numpy()
    assert abs(results - expected(mlp, inputs.cpu().numpy())).max() < MOST_ERROR["float32"]
    name = f"{case(WIDE, 'float32', 1)}, at a new address each call: {call}"
    measure(name, lambda: model(next(turns)), calls=200, wait=torch.cuda.synchronize)


@pytest.mark.parametrize("call", ["PyTorch eager", "linear(x, w, b)"])
@pytest.mark.parametrize(("dtype", "rows"), list(GPU_LAYERS))
def test_one_layer(measure, torch, gpu, dtype, rows, call):
    mlp = random_mlp((512, 512), dtype=dtype, device=gpu)
    x = torch.randn(rows, 512, device="cuda", dtype=getattr(torch, dtype))
    weight, bias = (torch.tensor(array, device="cuda") for array in (*mlp.weights, *mlp.biases))
    work = partial(torch.nn.functional.linear if call == "PyTorch eager" else nn.linear, x, weight, bias)
    assert abs(work()[-99:].cpu().numpy() - expected(mlp, x[-99:].cpu().numpy())).max() < MOST_ERROR[dtype]
    measure(f"{case(mlp.widths, dtype, rows)}: {call}", work, calls=20, wait=torch.cuda.synchronize)
