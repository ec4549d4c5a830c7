"""Finds a checkpoint's folder, and downloads it if it is named as on the Hugging Face Hub."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.saving import FileName, as_path
from numba_nn.opening import library, raise_if_out_of_memory
from numba_nn.transformer import chat_template
from numba_nn.transformer.checkpoint import weight_files

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    chat_template.DEFAULT_FILE,
    chat_template.NAMED_FILES,
    "model.safetensors",
    "model.safetensors.index.json",
]
_OLDER_TOKENIZER_FILES = ["vocab.json", "merges.txt"]


def folder_of(model: FileName, revision: str | None, check_config: Callable[[Path], object]) -> Path:
    """`check_config` may refuse a config.json, before any weights are downloaded."""
    path = as_path(model)
    if os.path.isdir(path) and str(model):
        if revision is not None:
            raise InputError(f"{path} is a folder, so it has no revision {revision!r}")
        check_config(path / "config.json")
        return path
    if os.path.isfile(path):
        raise InputError(f"{path} is a file: name the folder that has config.json and model.safetensors")
    if not (isinstance(model, str) and _HUB_NAME.fullmatch(model)):
        raise InputError(f"there is no folder {str(model)!r}")
    hub = library("huggingface_hub")  # it uses its cache when offline
    config = _download(hub.hf_hub_download, model, filename="config.json", revision=revision)
    check_config(config)
    folder = _snapshot(model, revision, _FILES, config.parent)
    wanted = weight_files(folder)  # an index has come by now, and names its shards
    if not (folder / "tokenizer.json").exists():
        wanted += [folder / name for name in _OLDER_TOKENIZER_FILES]
    missing = [file.name for file in wanted if not file.exists()]
    return _snapshot(model, revision, missing, folder) if missing else folder


def _snapshot(model: str, revision: str | None, files: list[str], cached: Path) -> Path:
    """Downloads those of the `files` that the repository has. `cached` is the folder that they are expected in."""
    utilities = library("huggingface_hub.utils")
    download = library("huggingface_hub").snapshot_download
    bar = _silent(utilities.tqdm) if _has_weights(cached) else None
    try:
        # One file at a time: the library's threads share a client, which each closes when it cannot connect.
        return _download(download, model, revision=revision, allow_patterns=files, tqdm_class=bar, max_workers=1)
    except InputError as error:
        # Offline, the library insists on each file that the repository has, but only the weights are needed.
        if isinstance(error.__cause__, utilities.LocalEntryNotFoundError) and _has_weights(cached):
            return cached
        raise


def _download(download: Callable[..., str], name: str, **options: Any) -> Path:
    try:
        return Path(download(name, **options))
    except Exception as error:  # the errors of its HTTP client have no common base
        raise_if_out_of_memory(error)
        raise InputError(
            f"there is no folder {name!r}, and the Hugging Face Hub did not give it: {first_line(error)}"
        ) from error


def _has_weights(folder: Path) -> bool:
    try:
        return all(file.exists() for file in weight_files(folder))
    except InputError:
        return False


def _silent(bar: Any) -> type:
    """Returns a progress bar that draws nothing. The library would draw one even with nothing to download."""

    class SilentProgressBar(bar):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

    return SilentProgressBar
