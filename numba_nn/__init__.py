"""Neural-network inference on a CUDA GPU or the CPU, with no PyTorch."""

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.version import __version__ as __version__
from numba_nn.mlp.layers import LayerNorm, Linear, Residual, RMSNorm
from numba_nn.mlp.model import MLP
from numba_nn.ops.attention import attention
from numba_nn.ops.embed import embed
from numba_nn.ops.gelu import gelu
from numba_nn.ops.layer_norm import layer_norm
from numba_nn.ops.linear import linear
from numba_nn.ops.residual import residual
from numba_nn.ops.rms_norm import rms_norm
from numba_nn.ops.rope import rope
from numba_nn.ops.softmax import softmax
from numba_nn.ops.unembed import unembed
from numba_nn.transformer.chat import Conversation
from numba_nn.transformer.model import GPT2, Llama
from numba_nn.transformer.tokenizer import Tokenizer

__all__ = [
    "GPT2",
    "MLP",
    "Conversation",
    "InputError",
    "LayerNorm",
    "Linear",
    "Llama",
    "RMSNorm",
    "Residual",
    "Tokenizer",
    "attention",
    "embed",
    "gelu",
    "layer_norm",
    "linear",
    "residual",
    "rms_norm",
    "rope",
    "softmax",
    "unembed",
]
