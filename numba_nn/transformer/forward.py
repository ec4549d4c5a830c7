"""The forward pass, written once for every family, for prefill and decoding, and for both machines."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from numba_nn.ops.layer_norm_kernels import LayerNormWeights
from numba_nn.transformer.kv_cache import KVCache
from numba_nn.transformer.weights import AttentionWeights, LinearWeights, TransformerBlock, TransformerWeights

T = TypeVar("T")


class Operations(Protocol[T]):
    """The steps of a block. `T` stands for a matrix with a row per token, and each step allocates its result."""

    def linear(
        self, x: T, layer: LinearWeights, *, norm: LayerNormWeights | None = None, residual: T | None = None
    ) -> T:
        """[residual +] f(norm(x) W^T + b). The result may take the place of `residual`."""

    def attention(self, qkv: T, weights: AttentionWeights, cache: KVCache) -> T:
        """Normalises and rotates q and k, appends k and v to the cache, and attends causally over the cache."""


def block(on: Operations[T], h: T, weights: TransformerBlock, cache: KVCache) -> T:
    """One pre-norm block on the residual stream h."""
    qkv = on.linear(h, weights.qkv_projection, norm=weights.attention_norm)
    h = on.linear(on.attention(qkv, weights.attention, cache), weights.output_projection, residual=h)
    return on.linear(on.linear(h, weights.up_projection, norm=weights.mlp_norm), weights.down_projection, residual=h)


def blocks(on: Operations[T], h: T, weights: TransformerWeights, caches: Sequence[KVCache]) -> T:
    for block_weights, cache in zip(weights.blocks, caches, strict=True):
        h = block(on, h, block_weights, cache)
    return h


def logits(on: Operations[T], h: T, weights: TransformerWeights) -> T:
    return on.linear(h, weights.lm_head, norm=weights.final_norm)
