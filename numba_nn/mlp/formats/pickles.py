"""Recognising pickles, which are never loaded because loading one runs the code in it."""

import re

SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".pickle", ".joblib")
REFUSAL = (
    "pickles (torch.save, pickle, joblib) are never loaded, since they can run code. From PyTorch, export with "
    'safetensors.torch.save_file(model.state_dict(), "model.safetensors") or torch.onnx.export; '
    'from scikit-learn, with MLP.from_sklearn(model).save("model.safetensors")'
)


def is_pickle(start: bytes) -> bool:
    """Recognises a bare pickle, or the zip archive of torch.save."""
    return bool(re.match(rb"\x80[\x02-\x05]|PK\x03\x04.{26}[^/]*/data\.pkl", start, re.DOTALL))
