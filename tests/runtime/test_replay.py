import struct
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from launches import ADD, HEAD, painting, sampling, write, write_add
from numba_fem.cli import main
from numba_fem.runtime import InputError, get_device, replay
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.replay.resources import Resources
from samples import run_python

PLAIN = {1: "u1", 2: "u2", 3: "u4", 8: "i1", 9: "i2", 10: "i4", 16: "f2", 32: "f4"}
FORMATS = [(number, dtype, channels) for number, dtype in PLAIN.items() for channels in (1, 2, 4)]
FORMATS += [(192 + 3 * i + j, dtype, 1 << j) for i, dtype in enumerate(["u1", "u2", "i1", "i2"]) for j in range(3)]
WIDTH = 7
HEIGHT = 5
ADDING = "args args\nblock 4\nbuf 0 x 0\nbuf 8 y 0 out\n"


@pytest.fixture(autouse=True)
def here(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_image(dtype, channels):
    rng = np.random.default_rng(0)
    shape = (HEIGHT, WIDTH, channels)
    if dtype[0] == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def sampled(image, number, channels, mode, kind="f32"):
    """At points inside and outside, which lie on the 256ths of a texel that a card interpolates between."""
    texels = (np.random.default_rng(1).integers(-8, 4 * WIDTH + 8, (300, 2)) + 0.5) / 4
    manifest = f"args args\ngrid 300\ntex 0 image {WIDTH} {HEIGHT} {channels} {number} {mode}\nbuf 8 points 0\n"
    write(".", module=sampling(kind), manifest=manifest + "buf 16 room 0 out", args=bytes(24), image=image)
    write(".", points=(texels / (WIDTH, HEIGHT)).astype("f4"), room=bytes(300 * 16))
    replay("module", "sample", "manifest")
    return np.fromfile("out", kind[0].replace("s", "i") + "4").reshape(-1, 4)[:, :channels], texels.T[::-1] - 0.5


@pytest.mark.parametrize(("number", "dtype", "channels"), FORMATS)
def test_textures(number, dtype, channels):
    image = random_image(dtype, channels)
    is_whole = dtype in ("u4", "i4")
    read = image.astype("f8") if is_whole or dtype[0] == "f" else np.maximum(image / np.iinfo(dtype).max, -1)
    for order, mode in enumerate(["nearest"] if is_whole else ["nearest", "linear"]):
        got, places = sampled(image, number, channels, mode, {"u4": "u32", "i4": "s32"}.get(dtype, "f32"))
        want = [map_coordinates(plane, places, order=order, mode="nearest") for plane in read.transpose(2, 0, 1)]
        np.testing.assert_allclose(got.T, want, 0, 2**-7 if order else 1e-6)


def test_ten_bit_texels():
    image = random_image("u4", 1)
    got, places = sampled(image, 80, 4, "nearest")
    planes = [(image[..., 0] >> 10 * channel & most) / most for channel, most in enumerate([1023, 1023, 1023, 3])]
    np.testing.assert_allclose(got.T, [map_coordinates(p, places, order=0, mode="nearest") for p in planes], 0, 1e-6)


@pytest.mark.parametrize(("number", "dtype", "channels"), FORMATS)
def test_surfaces_start_as_zeros(number, dtype, channels):
    image = random_image(dtype, channels)
    surface = f"surf 0 {WIDTH + 2} {HEIGHT + 1} {channels} {number} out"
    manifest = f"args args\ngrid {WIDTH} {HEIGHT} 1\n{surface}\nbuf 8 image 0"
    write(".", module=painting(image[0, 0].nbytes), manifest=manifest, args=bytes(16), image=image)
    result = replay("module", "paint", "manifest", repeats=1)
    assert Path("out").read_bytes() == bytes(result.outputs["out"]) == bytes(np.pad(image, ((0, 1), (0, 2), (0, 0))))


def test_one_upload_for_each_file_and_signed_deltas():
    write_add(".", "buf 0 x 16\nbuf 8 x -4 out\nargs args\nblock 3")
    write(".", module=ADD.replace("[%d2]", "[%d2+8]"))
    replay("module", "add", "manifest")
    assert np.fromfile("out", "f4").tolist() == [0, 41, 52, 63, 4, 5, 6, 7]


def test_results_are_compared_and_repeats_start_from_the_inputs(capsys, monkeypatch):
    write_add(".", ADDING + "expect y right float32")
    write(".", right=np.array([1, 11, 21.5, 29], "f4"))
    assert main(["replay", "module", "add", "manifest"]) == 1
    assert "The first is entry 2: 21.0, not 21.5. The largest error is 2, at entry 3" in capsys.readouterr().out
    starts = []
    launch = Resources.launch
    monkeypatch.setattr(Resources, "launch", lambda self, *a: starts.append(bytes(self.fetch("y"))) or launch(self, *a))
    assert main(["replay", "module", "add", "manifest", "--atol", "2", "--repeats", "3"]) == 0
    assert "PASS" in (out := capsys.readouterr().out) and "3 repeats: median" in out
    assert starts == [Path("y").read_bytes()] * 4
    assert np.fromfile("out", "f4").tolist() == [1, 11, 21, 31]


def test_a_capture_of_format_1():
    """Its files are the folder's own, whatever the working folder holds."""
    manifest = "capture 1\nmodule module\nkernel add\ngrid 1 1 1\nblock 4 1 1\nshared 0\nargs args\n"
    write_add("stored", "")
    write("stored", z=np.array([1, 11, 21, 31], "f4"))
    Path("stored/manifest.txt").write_text(manifest + "buf 0 x 0\nbuf 8 y 0\nexpect x x float32\nexpect y z float32\n")
    write_add(".", "", factor=3)
    assert "PASS: 2 results match" in repr(replay("stored"))


def test_cubins_and_the_ptx_that_serves_another_card():
    capability = get_device("cuda").capability
    foreign = (9, 0) if capability[0] == 8 else (8, 0)
    write_add(".", ADDING + "module foreign module\nkernel add")
    write(".", own=toolchain.to_cubin(ADD, capability), foreign=toolchain.to_cubin(ADD, foreign))
    for arguments in ["own", "add", "manifest"], ["manifest"]:
        assert replay(*arguments).outputs["out"].view("f4").tolist() == [1, 11, 21, 31]
    with pytest.raises(InputError, match="another kind of card"):
        replay("foreign", "add", "manifest")


def test_an_argument_block_may_end_with_padding():
    write_add(".", ADDING)
    write(".", args=struct.pack("16xf4x", 2))
    assert replay("module", "add", "manifest").outputs["out"].view("f4").tolist() == [1, 3, 5, 7]


def test_dynamic_shared_memory_and_a_kernel_without_parameters():
    most = get_device("cuda").shared_bytes
    body = f".reg .b32 %r; .reg .pred %p; mov.u32 %r, %dynamic_smem_size; setp.ne.u32 %p, %r, {most}; @%p trap; ret;"
    write(".", module=f"{HEAD}.entry k {{ {body} }}", fits=f"shared {most}", exceeds=f"shared {most + 1}")
    assert repr(replay("module", "k", "fits")) == "k grid 1,1,1 block 1,1,1: done"
    with pytest.raises(InputError, match=f"line 1: this card leaves the kernel {most:,} bytes"):
        replay("module", "k", "exceeds", check=True)


def test_a_kernel_that_fails_leaves_earlier_outputs_whole(tmp_path):
    write_add(".", ADDING.replace("x 0", f"x {2**44}").replace("out", str(tmp_path / "out")))
    write(".", out=b"earlier")
    done = run_python("-m", "numba_fem", "replay", tmp_path / "module", "add", tmp_path / "manifest")
    assert (done.returncode, Path("out").read_bytes()) == (1, b"earlier")
    assert done.stderr.startswith("numba-fem: the kernel failed (CUDA_ERROR_ILLEGAL_ADDRESS")
