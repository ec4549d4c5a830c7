from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import numba_fem as fem
from checkpoints import random_gpt2
from networks import random_mlp
from numba_fem.runtime import HostBuffer, InputError, capture, cuda, double, get_device, replay
from numba_fem.runtime.host.doubling import doubling
from numba_fem.runtime.replay.manifest import read_manifest
from samples import run_python


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "a capture"


def assert_replays_in_a_new_process(folder, *options):
    done = run_python("-m", "numba_fem", "replay", folder, *options)
    assert done.returncode == 0 and "PASS" in done.stdout, done.stdout + done.stderr


def assert_replays_from_its_ptx(folder):
    manifest = folder / "manifest.txt"
    assert not replay(folder / "module.ptx", read_manifest(manifest).kernel, manifest).differences


def test_a_finite_element_kernel(gpu, folder):
    mesh = fem.box((9, 8, 7))
    stiffness = fem.matrix_free(mesh, fem.Elastic(1000, 0.3), device=gpu)
    x = np.sin(mesh.points)
    with capture(folder, "column_product"):
        forces = stiffness @ x
    assert any(np.array_equal(np.fromfile(file), forces.ravel()) for file in folder.glob("output-*"))
    assert_replays_in_a_new_process(folder, "--atol", "1e-9")


def test_a_float16_network_kernel(gpu, folder):
    mlp = random_mlp((64, 64, 16), dtype="float16", device=gpu)
    x = np.sin(np.arange(64 * 500)).reshape(-1, 64)
    with capture(folder):
        y = mlp(x)
    assert (folder / "manifest.txt").read_text().count(" float16") > 1
    assert [file.read_bytes() for file in folder.glob("output-*")] == [bytes(y)]
    assert_replays_in_a_new_process(folder, "--repeats", "3")
    assert_replays_from_its_ptx(folder)


def test_solving_and_generating_give_the_same_while_a_capture_waits(gpu, folder, tmp_path):
    mesh = fem.box((20, 20, 20))
    gpt = random_gpt2(tmp_path / "gpt2", device=gpu)
    solver = fem.Solver(mesh, fem.Elastic(1000, 0.3), [fem.Fixed("xmin")], device=gpu)

    def work():
        tokens = gpt.generate([1, 2], 20, temperature=0, stop_at_end=False, as_tokens=True)
        return [*tokens, *solver.solve([fem.Traction("xmax", (0, 0, 100))]).displacement[-1]]

    want = work()
    with pytest.raises(InputError, match=r"summarise_logits \(\d+\).*column_product"), capture(folder, "absent"):
        got = work()
    np.testing.assert_allclose(got, want, 1e-6, 1e-6)
    with capture(folder, "summarise_logits", skip=5):
        work()
    assert not replay(folder).differences


def test_a_launch_inside_a_graph(gpu, folder):
    device = get_device(gpu)
    values = device.upload(np.arange(3))
    launch = doubling(device, 3, np.dtype(np.int64))
    graph = device.capture(lambda: [launch((values, values)) for _ in range(3)])
    with capture(folder, "double_items", skip=1):
        graph()
        graph()
    assert device.download(values).tolist() == [0, 64, 128]
    assert replay(folder).outputs["input-0.bin"].view("i8").tolist() == [0, 4, 8]
    assert_replays_from_its_ptx(folder)


def test_arrays_that_overlap_share_a_file_and_keep_their_alignment(gpu, folder):
    device = get_device(gpu)
    values = device.upload(np.arange(40.0))
    with capture(folder):
        doubling(device, 1, values.dtype)((values[34:], values[34:]))
    assert [resource[2:4] for resource in read_manifest(folder / "manifest.txt").resources] == [("input-0.bin", 16)] * 2
    result = replay(folder)
    assert (result.differences, result.outputs["input-0.bin"].view("f8").tolist()) == ([], [0, 0, 68])


def test_no_such_launch(gpu, folder):
    message = r"no launch 1 of other on a GPU. Kernels launched: double_items \(1\)"
    with pytest.raises(InputError, match=message), capture(folder, "other"):
        double(np.ones(2), device=gpu)
    with pytest.raises(InputError, match="another capture"), capture(folder), capture(folder):
        pass

    @cuda.jit
    def double_items():
        """A namesake of the library's."""

    with pytest.raises(InputError, match="nothing was captured"), capture(folder, double_items):
        double(np.ones(2), device=gpu)
    assert not folder.exists()
    with pytest.raises(InputError, match="not complete"), capture(folder), suppress(InputError):
        folder.touch()
        double(np.ones(2), device=gpu)


def test_a_users_kernel_with_every_kind_of_argument(gpu, folder):
    @cuda.jit
    def mixed(flag, whole, same, small, pair, z, host, nothing, record, registered):
        i, j = cuda.grid(2)
        shared = cuda.shared.array(0, np.float32)
        shared[16 * i + j] = whole[i, j] * small + pair[0] + z.imag + record.b + nothing.size
        if flag:
            whole[i, j] = shared[16 * i + j] + pair[1][0]
            host[i, j] += same[i, j]  # what was just written
            registered[0] = 5

    start = np.arange(12, dtype="f4").reshape(3, 4)
    host = np.ones((3, 4))
    whole = cuda.to_device(start)
    record = np.array([(1, 2.0)], [("a", "i8"), ("b", "f8")])[0]
    column = cuda.to_device(np.full((2, 3), 1000, "i2"))[:, 1]
    with HostBuffer(1, device=gpu) as buffer, capture(folder, mixed):
        double(buffer)
        others = np.int8(2), (0.5, column), np.complex64(3j), host, cuda.device_array(0), record, buffer.device_array
        mixed[1, (3, 4), 0, 256](True, whole, whole[:, :], *others)
    cuda.synchronize()
    assert np.array_equal(host, 2 * start + 1006.5)
    result = replay(folder)
    assert not result.differences
    assert bytes(host) in map(bytes, result.outputs.values())
    assert_replays_in_a_new_process(folder)
    assert_replays_from_its_ptx(folder)


def test_a_users_cooperative_and_float16_kernel(cupy, folder):
    @cuda.jit
    def reverse(values, same):
        value = values[cuda.grid(1)]
        cuda.cg.this_grid().sync()
        same[511 - cuda.grid(1)] = value + value

    values = cupy.arange(512, dtype="f2")
    with capture(folder):
        reverse[4, 128](values, values[:])
    result = replay(folder)
    assert not result.differences
    assert result.outputs["input-0.bin"].view("f2").tolist() == list(range(1022, -1, -2))


def test_a_users_pointers_and_global_arrays(gpu, folder):
    values = cuda.to_device(np.arange(4.0))

    @cuda.jit("void(CPointer(float64))")
    def through_pointer(pointer):
        pointer[-1] += 10

    @cuda.jit
    def through_global(out):
        out[0] = values[1]

    with pytest.raises(InputError, match="from a global"), capture(folder):
        through_global[1, 1](values)
    with capture(folder):
        through_pointer[1, 1, cuda.stream()](values.__cuda_array_interface__["data"][0] + 16)
    result = replay(folder)
    assert not result.differences
    assert bytes(np.array([0, 11.0, 2, 3])) in bytes(result.outputs["input-0.bin"])


def test_a_kernel_that_crashes_leaves_a_folder_that_crashes_again(gpu, folder):
    program = (
        "import sys, numpy\nfrom numba_fem.runtime import capture, cuda\n"
        "@cuda.jit\ndef wild(x, far): x[far] = 1\n"
        "with capture(sys.argv[1]): wild[1, 1](cuda.to_device(numpy.ones(3)), 2**41)"
    )
    for arguments in ("-c", program), ("-m", "numba_fem", "replay"):
        done = run_python(*arguments, folder)
        assert done.returncode == 1 and "ILLEGAL_ADDRESS" in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([Path(__file__).parent], {}, "is not an empty folder"),
        ([__file__], {}, "is not an empty folder"),
        (["/absent/folder"], {}, "there is no folder"),
        (["new", 3], {}, "kernel must be"),
        (["new"], {"skip": -1}, "skip must be"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(InputError, match=message), capture(*arguments, **options):
        pass
