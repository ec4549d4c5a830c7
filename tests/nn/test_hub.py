"""Loading by name from a made-up cache, which has only some of its repository's files."""

import json
import shutil
import socket
import threading

import pytest

import numba_nn as nn
from checkpoints import write_checkpoint
from networks import refused
from numba_nn.transformer.hub import folder_of

constants = pytest.importorskip("huggingface_hub.constants")
filter_repo_objects = pytest.importorskip("huggingface_hub.utils").filter_repo_objects

NAME, COMMIT = "made-up/model", "ab" * 20


@pytest.fixture(params=["offline", "unreachable"])
def snapshot(request, tmp_path, monkeypatch):
    repository = tmp_path / "models--made-up--model"
    for part in "refs", "snapshots", "trees":
        (repository / part).mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    folder = write_checkpoint(repository / "snapshots" / COMMIT)
    names = [*(file.name for file in folder.iterdir()), "tokenizer.json", "generation_config.json"]
    listing = {"format_version": 1, "files": {name: {"size": 1, "blob_id": COMMIT} for name in names}}
    (repository / f"trees/{COMMIT}.json").write_text(json.dumps(listing))

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline")
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the library's attempts
        yield folder


@pytest.mark.parametrize("revision", [None, COMMIT])
def test_files_that_are_not_needed_may_be_missing(snapshot, revision):
    assert nn.GPT2.load(NAME, revision=revision, device="cpu").tokenizer.encode("b a") == [98, 258]


def test_missing_weights_are_named(snapshot):
    (snapshot / "model.safetensors").unlink()
    with refused("model.safetensors"):
        nn.GPT2.load(NAME, device="cpu")


@pytest.mark.parametrize("snapshot", ["unreachable"], indirect=True)
def test_no_two_threads_share_the_library_s_client(snapshot, monkeypatch):
    """One that cannot connect closes the client, and another that is about to use it then fails with another error."""
    downloading = set()
    pause = threading.Event().wait

    def between_attempts(seconds):
        downloading.add(threading.current_thread())
        pause(0.01)

    monkeypatch.setattr("time.sleep", between_attempts)
    nn.GPT2.load(NAME, revision=COMMIT, device="cpu")
    assert len(downloading - {threading.main_thread()}) == 1


@pytest.mark.parametrize("has_tokenizer_json", [False, True])
def test_only_what_is_read_is_downloaded(has_tokenizer_json, tmp_path, monkeypatch):
    remote, local = write_checkpoint(tmp_path / "remote"), tmp_path / "local"
    (remote / "model.safetensors").rename(remote / "part.safetensors")
    (remote / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"all": "part.safetensors"}}))
    for name in [
        "chat_template.jinja",
        "model-other.safetensors",
        "README.md",
        *["tokenizer.json"] * has_tokenizer_json,
    ]:
        (remote / name).write_text("{}")

    def download(name, allow_patterns, **options):
        for file in filter_repo_objects([file.name for file in remote.iterdir()], allow_patterns=allow_patterns):
            shutil.copy(remote / file, local)
        return local

    local.mkdir()
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda name, filename, **_: download(name, filename) / filename
    )
    tokenizer = {"tokenizer.json"} if has_tokenizer_json else {"vocab.json", "merges.txt"}
    want = {"config.json", "chat_template.jinja", "model.safetensors.index.json", "part.safetensors", *tokenizer}
    assert {file.name for file in folder_of(NAME, None, lambda config: None).iterdir()} == want
