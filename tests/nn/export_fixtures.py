"""Writes `fixtures/`: tiny networks as PyTorch exports them, and in `answers.npz` their inputs and PyTorch's outputs.

The tests only read these files. To write them again, run this script in an environment of its own, made with
`pip install torch==2.13.0 onnx onnxscript safetensors`.
"""

import copy
from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import nn

FOLDER = Path(__file__).parent / "fixtures"


def stack(widths, activations, **options):
    modules = []
    for inputs, outputs, activation in zip(widths[:-1], widths[1:], activations, strict=True):
        modules += [nn.Linear(inputs, outputs, **options), activation]
    for linear in modules[::2]:
        nn.init.normal_(linear.weight, std=1.5 * linear.in_features**-0.5)  # far enough from 0 to tell the GELUs apart
    return nn.Sequential(*modules)


class Policy(nn.Module):
    """Declared out of order, with tensors that are no part of the network that `forward` runs."""

    def __init__(self):
        super().__init__()
        self.head, self.critic = nn.Linear(5, 2), nn.Linear(5, 1)
        self.body = stack([3, 5, 5], [nn.Tanh(), nn.Tanh()])
        self.log_std = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return self.head(self.body(x))


class View(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.first(x).relu()
        return hidden + self.second(hidden)


class Block(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Sine(nn.Module):
    def forward(self, x):
        return torch.sin(30 * x)


class HandWritten(nn.Module):
    """Norms as people write them, a projected shortcut, and the input fed in again."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.shortcut = nn.Linear(3, 4), nn.Linear(7, 4), nn.Linear(3, 4, bias=False)
        self.gain = nn.Parameter(torch.randn(4))

    def forward(self, x):
        h = self.first(x)
        h = self.gain * (h - h.mean(-1, keepdim=True)) / torch.sqrt(h.var(-1, keepdim=True) + 1e-2)
        h = self.second(torch.cat([h.tanh(), x], -1)).sin() + 0.5 * self.shortcut(x)
        return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-3)


def blocks():
    """A pre-norm block and a post-norm one."""
    model = nn.Sequential(
        nn.LayerNorm(3, elementwise_affine=False),
        nn.Linear(3, 4),
        Block(nn.LayerNorm(4, eps=1e-2), nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4)),
        Block(nn.Linear(4, 4, bias=False), Sine(), nn.Linear(4, 4, bias=False)),
        nn.LayerNorm(4),
        nn.Linear(4, 2),
    )
    for parameter in [*model[2][0].parameters(), *model[4].parameters()]:
        nn.init.normal_(parameter)
    nn.init.normal_(model[3][0].weight, std=0.02)
    return model


def forget_origin(message):
    """The exporters record stack traces, which hold paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in value if field.is_repeated else [value]:
                forget_origin(part)


def export_onnx(path, model, x, dynamo, opset, any_batch=True):
    free = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    options = {"dynamo": dynamo, "opset_version": opset, "input_names": ["x"], **(free if any_batch else {})}
    torch.onnx.export(model, (x,), path, verbose=False, **options)
    exported = onnx.load(path, load_external_data=False)
    forget_origin(exported)
    path.write_bytes(exported.SerializeToString())
    companion = path.with_name(f"{path.name}.data")
    if companion.exists() and not companion.stat().st_size:
        companion.unlink()


def main():
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    answers = {}

    def record(name, model, x):
        with torch.no_grad():
            answers[f"{name}/input"], answers[f"{name}/output"] = x.numpy(), model.eval()(x).numpy()
        return FOLDER / name

    x = torch.randn(6, 3)
    activations = [nn.GELU(), nn.SiLU(), nn.GELU("tanh"), nn.ELU(), nn.Tanh(), nn.ReLU(), nn.Sigmoid(), nn.Softmax(-1)]
    mixed = stack([3, 4, 4, 5, 4, 4, 5, 4, 3], activations)
    unbiased = nn.Sequential(nn.Flatten(), *stack([6, 4, 4, 2], [nn.ReLU(), nn.Dropout(), nn.Identity()], bias=False))
    small = stack([3, 4, 4, 2], [nn.GELU(), nn.GELU("tanh"), nn.Identity()])
    for exporter, dynamo in (("script", False), ("dynamo", True)):
        for name, model, given, opset, any_batch in (
            ("mixed_18", mixed, x, 18, True),
            ("mixed_20", mixed, x, 20, False),
            ("flatten", unbiased, torch.randn(5, 2, 3), 18, True),
            ("view", nn.Sequential(View(), *unbiased[1:]), torch.randn(5, 2, 3), 18, True),
            ("sequence", small, torch.randn(2, 5, 3), 18, True),
            ("half", copy.deepcopy(small).half(), x.half(), 18, True),
            ("residual", Residual(), x, 18, True),
        ):
            export_onnx(record(f"{exporter}_{name}.onnx", model, given), model, given, dynamo, opset, any_batch)
    wide = stack([3, 24, 16, 2], [nn.ReLU(), nn.ReLU(), nn.Identity()])  # the exporter keeps small tensors inside
    export_onnx(record("dynamo_external.onnx", wide, x), wide, x, True, 20)

    deep = stack([3, 4, 4, 4, 4, 4, 2], [*(nn.Tanh() for _ in range(5)), nn.Identity()])
    save_file(deep.state_dict(), record("deep.safetensors", deep, x))
    np.savez(record("deep.npz", deep, x), **deep.state_dict())
    rounded = copy.deepcopy(deep).bfloat16()
    save_file(rounded.state_dict(), record("bfloat16.safetensors", copy.deepcopy(rounded).float(), x))
    policy = Policy()
    save_file(policy.state_dict(), record("policy.safetensors", policy, x))
    normalised = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    save_file(normalised.state_dict(), FOLDER / "batch_norm.safetensors")
    torch.save(nn.Linear(3, 2).state_dict(), FOLDER / "pickled.pt")

    residual, by_hand = blocks(), HandWritten()
    for name, model, dynamo, opset in (
        ("script_blocks_13", residual, False, 13),
        ("script_blocks_17", residual, False, 17),
        ("dynamo_blocks_23", nn.Sequential(*residual, nn.RMSNorm(2, eps=0.1)), True, 23),
        ("script_by_hand", by_hand, False, 13),
        ("dynamo_by_hand", by_hand, True, 18),
    ):
        export_onnx(record(f"{name}.onnx", model, x), model, x, dynamo, opset)
    save_file(residual.state_dict(), FOLDER / "blocks.safetensors")
    np.savez_compressed(FOLDER / "answers.npz", **answers)


if __name__ == "__main__":
    main()
