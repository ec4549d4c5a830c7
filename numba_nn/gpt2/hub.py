"""The folder of a checkpoint, which is downloaded if it is named as on the Hugging Face Hub."""

import re
from pathlib import Path

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files import FileName, as_path
from numba_nn.gpt2.config import read_config
from numba_nn.opening import library

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILES = [
    *("config.json", "tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json"),
    *("model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
]


def folder_of(model: FileName, revision: str | None) -> Path:
    path = as_path(model)
    if path.is_dir() and str(model):
        if revision is not None:
            raise InputError(f"{path} is a folder, so it has no revision {revision!r}")
        return path
    if path.is_file():
        raise InputError(f"{path} is a file: name the folder that has config.json and model.safetensors")
    if not (isinstance(model, str) and _HUB_NAME.fullmatch(model)):
        raise InputError(f"there is no folder {str(model)!r}")
    read_config(_downloaded(model, revision, None))  # another architecture is refused before its weights come
    return _downloaded(model, revision, _FILES)


def _downloaded(name: str, revision: str | None, files: list[str] | None) -> Path:
    """A folder with these files, or else config.json. The library shows progress, and uses its cache when offline."""
    hub = library("huggingface_hub")
    try:
        if files is None:
            return Path(hub.hf_hub_download(name, "config.json", revision=revision))
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:  # those of its HTTP client have no common base
        raise InputError(
            f"there is no folder {name!r}, and the Hugging Face Hub did not give it: {first_line(error)}"
        ) from error
