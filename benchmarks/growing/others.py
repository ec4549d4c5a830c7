"""Images, designs, manifests and the files of networks."""

import importlib
import json
from functools import partial

import numpy as np

import numba_fem as fem
import numba_nn as nn
from growing.meshes import bar
from numba_fem.analysis.design import files as design_files
from numba_fem.runtime.replay.entry_points import entries_of
from numba_fem.runtime.replay.manifest import read_manifest
from numba_fem.runtime.replay.manifest_files import ManifestFiles
from numba_nn.transformer.tokenizer_files import read_tokenizer
from sample_files import written


def image(form, folder, scale):
    tifffile = importlib.import_module("tifffile")
    values = np.random.default_rng(0).integers(0, 4, (50 * scale, 256, 256), np.uint8)
    path = {"array": folder / "a.npy", "slices": folder}.get(form, folder / "a.tif")
    if form == "array":
        np.save(path, values)
    elif form == "stack":
        tifffile.imwrite(path, values, compression="zlib", compressionargs={"level": 1})
    elif form == "pages":
        with tifffile.TiffWriter(path) as file:
            for page in values:
                file.write(page)
    else:
        for number, page in enumerate(values):
            tifffile.imwrite(folder / f"{number}.tif", page)
    return lambda: fem.read_image(path).values.size, values.size


def design(suffix, folder, scale):
    mesh, path = bar(scale, 20), folder / f"a{suffix}"
    values = np.random.default_rng(0).random(mesh.cell_count)
    if suffix == ".npz":
        design_files.write(path, design_files.Saved(values, density=values, settings=(0.3, 1.5, 3, 0)))
    else:
        mesh.save_fields(path, {}, {"density": values})
    return lambda: design_files.read(path).variables.size, values.size


def manifest(folder, scale):
    numbers = range(300 * scale)
    for number in numbers:
        written(folder / f"{number}.bin", bytes(8))
    written(folder / "args", bytes(8 * len(numbers)))
    text = "".join(f"buf {8 * n} {n}.bin 0 {n}.out\nexpect {n}.out {n}.bin\n" for n in numbers)
    path = written(folder / "manifest.txt", f"capture 1\nargs args\n{text}")
    return lambda: len(ManifestFiles(read_manifest(path)).outputs), len(numbers)


def module(folder, scale):
    body = "mov.u32 %r1, 0; // zero\n" * 9
    code = "".join(f".entry k{n}(.param .u64 x)\n{{\n{body}}}\n" for n in range(1000 * scale))
    return lambda: len(entries_of(code.encode())), 1000 * scale


def write_onnx(path, weights):
    helper, arrays = (importlib.import_module(f"onnx.{name}") for name in ("helper", "numpy_helper"))
    nodes = []
    for n in range(len(weights)):
        nodes.append(helper.make_node("Gemm", [f"x{n}", f"w{n}"], [f"z{n}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"z{n}"], [f"x{n + 1}"]))
    ends = ([helper.make_tensor_value_info(f"x{n}", 1, None)] for n in (0, len(weights)))
    constants = [arrays.from_array(weight, f"w{n}") for n, weight in enumerate(weights)]
    written(path, helper.make_model(helper.make_graph(nodes, "mlp", *ends, constants)).SerializeToString())


def mlp(suffix, grows, folder, scale):
    """In "layers" or in "width"."""
    inputs = (50 if suffix == ".json" else 250) * scale
    weights = [np.ones(shape, "f4") for shape in ([(8, 8)] * 200 * scale if grows == "layers" else [(1000, inputs)])]
    path, named = folder / f"a{suffix}", {f"fc{n}.weight": weight for n, weight in enumerate(weights)}
    if suffix == ".json":
        layers = [{"out_dim": len(w), "in_dim": w.shape[1], "weight": w.ravel().tolist()} for w in weights]
        written(path, json.dumps({"layers": layers}))
    elif suffix == ".onnx":
        write_onnx(path, weights)
    elif suffix == ".npz":
        np.savez(path, **named)
    else:
        importlib.import_module("safetensors.numpy").save_file(named, path)
    layers = [key.removesuffix(".weight") for key in named] if suffix == ".npz" else None
    activation = "relu" if suffix in (".npz", ".safetensors") else None

    def read():
        return sum(weight.size for weight in nn.MLP.load(path, activation, layers=layers, device="cpu").weights)

    return read, sum(weight.size for weight in weights)


def gpt2(size, usual, folder, scale):
    checkpoints = importlib.import_module("checkpoints")
    checkpoints.write_checkpoint(folder, checkpoints.ODD | {size: usual * scale})
    name = "layers" if size == "n_layer" else "vocabulary"
    return lambda: getattr(nn.GPT2.load(folder, device="cpu").config, name), usual * scale


def tokenizer(folder, scale):
    tokens = [str(number) for number in range(5000 * scale)]
    written(folder / "vocab.json", json.dumps({token: int(token) for token in tokens}))
    written(folder / "merges.txt", "".join(f"{token[:-1]} {token[-1]}\n" for token in tokens[10:]))
    return lambda: read_tokenizer(folder, len(tokens)).encode("11"), [11]


MAKERS = {
    ".npy image": partial(image, "array"),
    **{f"TIFF, {form}": partial(image, form) for form in ("stack", "pages", "slices")},
    **{f"design, {suffix}": partial(design, suffix) for suffix in (".npz", ".vtu", ".vtk")},
    "manifest": manifest,
    "PTX module": module,
    **{
        f"MLP, {suffix}, {grows}": partial(mlp, suffix, grows)
        for suffix in (".safetensors", ".npz", ".onnx", ".json")
        for grows in ("width", "layers")
    },
    "GPT-2, layers": partial(gpt2, "n_layer", 24),
    "GPT-2, vocabulary": partial(gpt2, "vocab_size", 20000),
    "tokenizer": tokenizer,
}
