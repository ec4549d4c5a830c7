import json
import re
import subprocess
import sys

import pytest

from checkpoints import random_gpt2, random_llama, write_checkpoint
from networks import expected, inputs, random_mlp
from numba_fem.runtime import get_device
from numba_nn.cli import main


def written_payload(path, sizes, errors):
    mlp, batches = random_mlp((6, 6, 6, 2)), []
    for rows, error in zip(sizes, errors, strict=True):
        x = inputs(mlp, rows)
        want = expected(mlp, x).ravel()
        want[-1:] += error
        batches += [{"batch_size": rows, "input_dim": 6, "input": x.ravel().tolist(), "expected_output": want.tolist()}]
    layers = [
        {"weight": weight.ravel().tolist(), "bias": bias.tolist(), "out_dim": len(weight), "in_dim": weight.shape[1]}
        for weight, bias in zip(mlp.weights, mlp.biases, strict=True)
    ]
    path.write_text(json.dumps({"layers": layers, "batches": batches}))
    return str(path)


def report(capsys, *arguments):
    assert main(["mlp", *arguments]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_each_batch_is_checked_and_timed(device, tmp_path, capsys):
    found = report(capsys, written_payload(tmp_path / "p.json", [1, 40, 0], [0, 0.25, 0]), "--device", device)
    one, forty, none = (found["batches"].pop(size) for size in ("1", "40", "0"))
    assert found == {
        "lang": "Python/Numba",
        "device": get_device(device).model,
        "timed_iters": 100,
        "warmup_iters": 10,
        "max_abs_diff": forty["max_abs_diff"],
        "batches": {},
    }
    assert one["max_abs_diff"] < 1e-5
    assert forty["max_abs_diff"] == pytest.approx(0.25, abs=1e-5)
    assert forty["us_per_state"] == pytest.approx(1000 * forty["forward_ms"] / 40)
    assert (none["us_per_state"], none["max_abs_diff"]) == (None, 0)


def test_no_error_is_hidden_by_a_later_batch(tmp_path, capsys):
    layer = {"weight": [1e30, -1e30], "bias": [0], "out_dim": 1, "in_dim": 2}
    batches = [
        {"batch_size": rows, "input_dim": 2, "input": [value] * 2 * rows, "expected_output": [want] * rows}
        for rows, value, want in [(2, 0, 0.5), (2, 0, 0), (3, 1e30, 0), (1, 0, 0)]  # the third overflows
    ]
    (tmp_path / "p.json").write_text(json.dumps({"layers": [layer], "batches": batches}))
    found = report(capsys, str(tmp_path / "p.json"))
    assert [batch["max_abs_diff"] for batch in found["batches"].values()] == [0.5, None, 0]
    assert found["max_abs_diff"] is None


def test_the_example(device, capsys):
    found = report(capsys, "--device", device)
    assert list(found["batches"]) == ["1", "64", "256"]
    assert 0 < found["max_abs_diff"] < 1e-4


@pytest.mark.parametrize(
    "arguments", [[], ["mlp", "a.json", "b.json"], ["mlp", "--dtype", "int8"], ["run"], ["generate"]]
)
def test_wrong_usage_exits_2(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: numba-nn")


def test_a_bad_file_is_one_line(tmp_path, capsys):
    assert main(["mlp", str(tmp_path / "absent.json")]) == 1
    assert capsys.readouterr() == ("", f"numba-nn: cannot read {tmp_path}/absent.json: there is no such file\n")


def test_generate_prints_the_text_and_then_its_speed(device, tmp_path, capsys):
    gpt = random_gpt2(tmp_path, quantize="int8", device=device)
    text = gpt.generate("thé", 60, temperature=3, top_k=30, top_p=0.9, seed=1, stop_at_end=False, slide=True)
    options = "--max-tokens 60 --temperature 3 --top-k 30 --top-p 0.9 --seed 1 --no-stop --slide --quantize int8"
    assert main(["generate", "thé", "--model", str(tmp_path), "--device", device, *options.split()]) == 0
    out, err = capsys.readouterr()
    assert out == f"thé{text}\n"
    assert re.search(r": 60 tokens, the first after [\d.]+ s, then [\d,.]+ tokens/s\n$", err)


def test_generate_finds_the_family_and_stops_at_a_string(tmp_path, capsys):
    text = random_llama(tmp_path, device="cpu").generate("a", 20, seed=1, repetition_penalty=2, stop_at_end=False)
    options = [
        "--max-tokens=20",
        "--seed=1",
        "--repetition-penalty=2",
        "--no-stop",
        f"--stop={text[9:12]}",
        "--stop=zz",
    ]
    assert main(["generate", "a", "--model", str(tmp_path), "--device", "cpu", *options]) == 0
    assert capsys.readouterr().out == f"a{text.partition(text[9:12])[0]}\n"


@pytest.mark.parametrize(
    ("count", "status", "end"), [(0, 0, "0 tokens/s\n"), (1, 0, " tokens/s\n"), (48, 1, "or --slide)\n")]
)
def test_generate_with_few_tokens_and_too_many(count, status, end, tmp_path, capsys):
    assert main(["generate", "", "--model", str(write_checkpoint(tmp_path)), "--max-tokens", str(count)]) == status
    assert capsys.readouterr().err.endswith(end)


def test_generate_into_a_pipe_that_takes_only_ascii_and_then_closes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "numba_nn", "generate", "é"]
    options = ["--model", write_checkpoint(tmp_path), "--max-tokens", "1000000", "--slide", "--no-stop"]
    with subprocess.Popen(command + options, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(5).startswith(b"?")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
