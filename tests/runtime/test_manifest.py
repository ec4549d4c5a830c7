"""What a replay reads and checks. None of it needs a GPU."""

import os
import struct
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launches import ADD, HEAD, painting, sampling, write, write_add
from numba_fem.cli import main
from numba_fem.runtime import InputError, replay
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.device.driver import api
from numba_fem.runtime.replay.cuda_modules import Module
from numba_fem.runtime.replay.differences import difference
from numba_fem.runtime.replay.entry_points import Entry, entries_of
from numba_fem.runtime.replay.manifest import BufferArgument, parse_manifest, read_manifest
from numba_fem.runtime.replay.manifest_files import ManifestFiles
from numba_fem.runtime.replay.texture_formats import texel_bytes

VALID = "args args\ngrid 1 1 1\nblock 4 1 1\nbuf 0 x 0\nbuf 8 y 0 out\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_add(".", VALID)


def parsed(text):
    return parse_manifest(text.encode() if isinstance(text, str) else text, Path("manifest"))


def checked(manifest, module="module", kernel="add", device="cpu"):
    write(".", manifest=manifest)
    return replay(module, kernel, "manifest", check=True, device=device)


@pytest.mark.parametrize(
    "text",
    [
        VALID.replace("\n", "\r\n"),
        VALID.replace("\n", "\r"),
        "\ufeff" + VALID,
        VALID.encode("utf-16"),
        VALID.replace(" ", " \t").replace("\n", "\t\n  "),
        VALID.replace("\n", ' # it\'s "a" comment\n') + "\n\n#grid 2\n// block 2\n",
        VALID.encode() + b"# caf\xe9",
        VALID.replace(" 1 1\n", "\n").replace("buf 8 y 0 out", "buf +08 'y' -0 \"out\""),
    ],
)
def test_text_as_people_save_it(text):
    assert parsed(text) == parsed(VALID)


def test_paths_keep_their_characters():
    text = "buf 0 \"a #b\" -4 'c d'\nbuf 8 #1 0 it's#2\nbuf 16 C:\\a\u00a0b 0 //x\n"
    assert parsed(text).resources == [
        BufferArgument(line=1, offset=0, file="a #b", delta=-4, out="c d"),
        BufferArgument(line=2, offset=8, file="#1", delta=0, out="it's#2"),
        BufferArgument(line=3, offset=16, file="C:\\a\u00a0b", delta=0, out="//x"),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gird 1 1 1", "unknown key 'gird'"),
        ("grid", "X is missing"),
        ("grid 0 1 1", "X must be from 1"),
        ("grid 1 65536 1", "Y must be from 1 to 65,535"),
        ("grid 1 1 1 1", "left over"),
        ("block 1 1 65", "Z must be from 1 to 64"),
        ("block 32 33 1", "1,024 threads, not 1,056"),
        ("shared -1", "BYTES must be from 0"),
        ("buf 13 x 0", "outside the argument block, which has 20 bytes"),
        ("buf -8 x 0", "OFFSET must be from 0"),
        ("buf 12 x 0", "overlaps the 8 bytes of line 5"),
        ("buf 0 x", "DELTA is missing"),
        ("buf 0 x 0x10", "decimal"),
        ('buf 0 "x 0', "quotation mark"),
        ("buf 0 absent 0", "no regular file .*absent"),
        ("buf 0 . 0", "no regular file"),
        ("buf 0 x 0 nowhere/out", "there is no folder"),
        ("buf 0 x 0 .", "it is a folder"),
        ("args x", "drop the pointers"),
        ("tex 0 x 3 3 1 32 linear", "x has 32 bytes, but 3 x 3 texels of 4 bytes take 36"),
        ("tex 0 x 2 2 1 32 Linear", "linear or nearest"),
        ("tex 0 x 2 2 1 3 linear", "must be nearest"),
        ("tex 0 x 2 2 3 1 linear", "1, 2 or 4 channels"),
        ("tex 0 x 2 2 1 20 linear", "Formats are decimal"),
        ("tex 0 x 2 2 4 145 linear", r"\(BC1_UNORM\) is block-compressed"),
        ("surf 0 2 2 1 176 s", r"\(NV12\) is YUV"),
        ("surf 0 0 2 1 1 s", "W must be from 1"),
        ("expect z x", "z is neither"),
        ("expect out x", "x has 32 bytes, but out has 16"),
        ("expect y y float", "DTYPE must be"),
        ("capture 2", "from a later numba-fem"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*this replaces")
def test_a_fault_is_refused_with_its_line(line, message):
    with pytest.raises(InputError, match=f"manifest, line 6: .*{message}"):
        checked(VALID + line)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["module", "manifest", "y"])
def test_an_output_may_not_replace_what_the_replay_rests_on(name):
    with pytest.raises(InputError, match=f"OUTFILE would overwrite .*{name}"):
        checked(VALID.replace("out", name) + "expect y y")


def test_an_outfile_comes_before_a_file_of_its_name():
    assert ManifestFiles(parsed("args args\nbuf 0 x 0 y\nbuf 8 y 0 x")).named == {"x": "y", "y": "x"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_ptx_however_it_was_saved(encoding):
    Path("saved.ptx").write_text(f"// für den Träger\n{ADD}", encoding, newline="\r\n")
    assert Module(Path("saved.ptx")).code == f"// für den Träger\n{ADD}".encode()


def test_a_fallback_that_does_not_assemble():
    write(".", cubin=toolchain.to_cubin(ADD, (8, 0)), bad=ADD + "garbage;", both=VALID + "module cubin bad\nkernel add")
    with pytest.warns(UserWarning, match="another kind of card"):
        replay("both", check=True, device="cpu")


def test_a_size_that_depends_on_the_card_is_left_to_the_driver():
    assert entries_of(KERNELS.replace("align 16 .b8", "align 64 .b8").encode())["mixed"].parameter_bytes is None


def test_all_bad_lines_are_named():
    with pytest.raises(InputError, match=r"line 1: grid.*\n.*line 3: unknown"):
        parsed("grid x\n\nsize 3")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("buf 0 y 0", "replaces what line 4"),
        ("buf 0 x 0 ./out", "an earlier line writes"),
        ("tex 0 x 1 1 1 1 nearest", "rest is not used"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*this replaces")
def test_what_is_only_odd_gets_a_warning(line, message):
    with pytest.warns(UserWarning, match=f"line 6: .*{message}"):
        checked(VALID + line)


def test_every_format_of_the_driver_has_its_size_or_is_refused_by_name():
    for member in set(api.CUarray_format) - {api.CUarray_format.CU_AD_FORMAT_MAX}:
        name = member.name.removeprefix("CU_AD_FORMAT_")
        kind, _, bits = name.partition("_INT")
        if kind in ("UNSIGNED", "SIGNED", "HALF", "FLOAT"):
            assert texel_bytes(member, 2) == 2 * int(bits or {"HALF": 16, "FLOAT": 32}[kind]) // 8
        elif kind in ("UNORM", "SNORM"):
            bits, channels = map(int, bits.split("X")) if "X" in bits else (8, 4)
            assert texel_bytes(member, channels) == channels * bits // 8
        else:
            with pytest.raises(InputError, match=rf"\({name}\) is {'block' if name[:2] == 'BC' else 'YUV'}"):
                texel_bytes(member, 1)


def test_the_working_folder_comes_before_the_manifests():
    write("far", manifest=VALID + "buf 8 z 0 sub/z", x=bytes(4), z=bytes(12), args=bytes(24))
    os.mkdir("far/sub")
    with pytest.warns(UserWarning):
        files = ManifestFiles(read_manifest(Path("far/manifest")))
    assert (files.sizes, files.argument_bytes) == ({"x": 32, "y": 16, "z": 12}, 20)
    assert list(files.outputs) == [Path("out").resolve(), Path("far/sub/z").resolve()]


def test_a_failed_write_leaves_every_earlier_output_whole():
    write(".", out=b"old")
    files = ManifestFiles(parsed("args args\nbuf 0 x 0 out\nbuf 8 y 0 /dev/full"))
    with pytest.raises(InputError, match="No space left"):
        files.write({name: np.ones(4, "u1") for name in "xy"})
    assert Path("out").read_bytes() == b"old"
    assert not list(Path().glob(".writing*"))


PIECES = [*VALID.split(), "shared", "tex", "surf", "expect", "capture", "module", "2", "16", "32", "-4", "linear"]
PIECES += ["\n", "\n", '"', "'", "#", "9" * 5000, "\ufeff", "\udcff", "a" * 300, "/", "~", "\u0661"]


def is_accepted(content):
    """Any error but an `InputError` fails the test, as does an accepted manifest with a pointer outside its block."""
    try:
        with warnings.catch_warnings(action="ignore"):
            manifest = parsed(content)
            size = ManifestFiles(manifest).argument_bytes
    except InputError:
        return False
    assert all(0 <= resource.offset <= size - 8 for resource in manifest.resources)
    return True


def mutated(changes):
    words = WORDS.copy()
    for place, piece in changes:
        words[place] = piece
    return " ".join(words).encode(errors="surrogateescape")


WORDS = (VALID + "tex 0 x 2 2 1 32 linear").replace("\n", " \n ").split(" ")


def test_each_change_of_one_word_is_accepted_or_refused():
    assert is_accepted(mutated([]))
    changes = [(place, piece) for place, word in enumerate(WORDS) for piece in sorted(set(PIECES) - {word})]
    accepted = [change for change in changes if is_accepted(mutated([change]))]
    assert {(WORDS.index("grid") + 1, "16"), (WORDS.index("y"), "x"), (WORDS.index("linear"), "#")} <= set(accepted)
    assert (len(accepted), len(changes)) == (117, 1024)


@settings(max_examples=400)
@given(
    st.binary(max_size=60)
    | st.text(max_size=60).map(str.encode)
    | st.lists(st.tuples(st.integers(0, len(WORDS) - 1), st.sampled_from(PIECES)), max_size=4).map(mutated)
)
def test_any_manifest_gives_a_result_or_an_input_error(content):
    is_accepted(content)


KERNELS = f"""{HEAD}// .entry not_one(.param .u64 a)
.visible .entry none {{ ret; }}
.func helper(.param .u64 a) {{ ret; }}
.entry mixed(.param .u8 a, /* , */ .param .align 16 .b8 b[20], .param .u16 c, .param .f64 d, .param .u32 e)
.maxntid 16, 4 {{ ret; }}
.visible .entry exact(.param .u32 a, .param .u64 .ptr .global .align 16 b) .reqntid 8, 2 {{ ret; }}
"""


@pytest.mark.parametrize("capability", [None, (8, 0), (9, 0), (12, 0)])
def test_the_kernels_of_ptx_and_of_cubins(capability):
    code = toolchain.to_cubin(KERNELS, capability) if capability else KERNELS.encode()
    assert entries_of(code) == {"none": Entry(0), "mixed": Entry(52, 64), "exact": Entry(16, None, (8, 2, 1))}


def test_a_cubin_that_is_cut_short_or_damaged():
    cubin = toolchain.to_cubin(ADD, (8, 0))
    for length in range(4, len(cubin), 37):
        with pytest.raises(InputError, match="cut short"):
            entries_of(cubin[:length])
        with suppress(InputError):
            entries_of(cubin[:length] + b"\xff" + cubin[length + 1 :])


@pytest.mark.parametrize(
    ("code", "kernel", "manifest", "message"),
    [
        (KERNELS, "add", VALID, "no kernel 'add'. It has 3:\n  none\n  mixed\n  exact"),
        (ADD, "add", "args y", "line 1: the kernel's parameters take 20 bytes, but y has 16"),
        (KERNELS, "exact", "args x", "take 16 bytes, but x has 32"),
        (ADD, "add", "", "there is no args line"),
        (KERNELS, "exact", "args y\nblock 16", "line 2: .* blocks of 8 2 1"),
        (KERNELS.replace(".reqntid", ".maxntid"), "exact", "args y\nblock 17", "line 2: .* at most 16 threads"),
        (ADD.replace("fma.rn", "fmq.rn"), "add", VALID, "(?s)line 19.*fmq"),
        ("text", "add", VALID, "neither PTX nor a cubin"),
        (struct.pack("<I12x", 0xBA55ED50), "add", VALID, "fatbin"),
    ],
    ids=lambda value: f"{value!r:.20}",
)
def test_the_module_against_the_manifest(device, code, kernel, manifest, message):
    write(".", other=code)
    with pytest.raises(InputError, match=message):
        checked(manifest, "other", kernel, device)


def test_the_test_kernels_assemble():
    for ptx in [*map(sampling, ("f32", "u32", "s32")), *map(painting, (1, 2, 4, 8, 16))]:
        assert entries_of(toolchain.to_cubin(ptx, (8, 0))) == entries_of(ptx.encode())


def test_the_command_without_a_gpu(capsys):
    command = ["replay", "module", "add", "manifest", "--device", "cpu"]
    assert main([*command, "--check"]) == 0
    assert "manifest is valid. Not checked without a GPU" in capsys.readouterr().out
    for arguments, message in [
        (command, "needs a GPU"),
        (command[:3], "a module, a kernel's name and a manifest"),
        ([*command[:3], "absent"], "cannot read the manifest absent"),
        (["replay", "absent", "add", "manifest"], "cannot read the module absent"),
        (["replay", "module"], "it is a module"),
        (["replay", "~no-such-user"], "cannot read the manifest"),
        (["replay", "."], "cannot read the manifest"),
        ([*command, "--rtol", "nan"], "rtol must be"),
    ]:
        assert main(arguments) == 1
        assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("dtype", "found", "expected", "tolerances", "want"),
    [
        ("f4", [1, np.nan, np.inf], [1, np.nan, np.inf], (0, 0), None),
        ("f4", [1, 2.5, 7], [1, 2, 3], (0, 0), (2, 1, 2, 4)),
        ("f4", [1, 2.5, 7], [1, 2, 3], (0.25, 0), (1, 2, 2, 4)),
        ("f8", [-0.0], [0.0], (0, 0), (1, 0, 0, 0)),
        ("f8", [-0.0, -np.nan], [0.0, np.nan], (0, 1e-9), None),
        ("f2", [6e4, np.nan], [-6e4, 1], (1, 1), (2, 0, 1, np.inf)),
        ("u8", [2**63 + 1], [2**63], (1, 1), (1, 0, 0, 1)),
        ("i1", [0, -128], [1, 127], (0, 0), (2, 0, 1, 255)),
        ("u1", np.arange(3 << 20) >> 20, np.zeros(3 << 20), (0, 0), (2 << 20, 1 << 20, 2 << 20, 2)),
    ],
)
def test_differences(dtype, found, expected, tolerances, want):
    got = difference("x", np.array(found, dtype), np.array(expected, dtype), *tolerances)
    assert (got and (got.differing, got.first, got.worst, got.error)) == want
