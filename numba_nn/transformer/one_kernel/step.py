"""Binds a step: the table of its stages, and the places of their results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.array import address_of
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.chunks import CHUNK_BYTES
from numba_fem.runtime.lang.jit import Array, int32
from numba_nn.ops.layer_norm_kernels import LayerNormWeights
from numba_nn.ops.matrix import Matrix, items_per_chunk
from numba_nn.ops.quantised import QuantisedMatrix, bits_of
from numba_nn.ops.weights import entry_reader
from numba_nn.transformer import forward
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import KVCache
from numba_nn.transformer.one_kernel import stages
from numba_nn.transformer.one_kernel.attention import StepBatch
from numba_nn.transformer.one_kernel.kernel import BEGIN_THREADS, begin_kernel, step_kernel
from numba_nn.transformer.one_kernel.layout import form_for, head_terms, head_tiling, rounded_up, tiling_of
from numba_nn.transformer.one_kernel.split_keys import MAX_PARTS, STATISTICS, parts_for
from numba_nn.transformer.one_kernel.stages import FIELDS, RUN, SWEEP, Attention, Norm, Projection, Stage, StepForm
from numba_nn.transformer.weights import AttentionWeights, LinearWeights, TransformerWeights, head_size

_FLOAT32 = np.dtype(np.float32)
_LINE_WORDS = 32


class _StageResult(NamedTuple):
    """A stage's result, with a row per sequence. Its place and its stride count words."""

    start: int
    stride: int


class _StageTable:
    """Implements `forward.Operations` by collecting the rows of the table. Each result gets a place of its own."""

    def __init__(self, config: Config, form: StepForm, blocks: int, sequences: int) -> None:
        self.kinds: list[Stage] = []
        self.rows: list[dict[int, Any]] = []
        self.terms = 1  # of the x of the projections from here on
        self.words = 0  # of all results so far
        self.most_parts = min(max(blocks // config.heads, 1), MAX_PARTS)
        self._config = config
        self._form = form
        self._blocks = blocks
        self._sequences = sequences

    def result(self, columns: int, dtype: np.dtype[Any]) -> _StageResult:
        result = _StageResult(start=self.words, stride=rounded_up(columns, RUN) * dtype.itemsize // 4)
        self.words += rounded_up(self._sequences * result.stride, _LINE_WORDS)
        return result

    def linear(
        self,
        x: _StageResult,
        layer: LinearWeights,
        *,
        norm: LayerNormWeights | None = None,
        residual: _StageResult | None = None,
    ) -> _StageResult:
        """An activated result only goes into the next product, so it has the precision of a factor."""
        weight = layer.weight
        assert isinstance(weight, Matrix | QuantisedMatrix)
        row: dict[int, Any] = {}
        norm_stage = None
        if norm:
            row = {stages.NORM_WEIGHT: norm.weight, stages.NORM_BIAS: norm.bias, stages.EPS: norm.eps}
            norm_stage = Norm(
                width=weight.columns,
                centred=bool(norm.centred),
                has_bias=bool(norm.bias.columns),
                terms=self.terms,
                x_stride=x.stride,
                out_stride=0,
            )
        if norm_stage and self._form.sequences > 1:
            columns = 2 * rounded_up(weight.columns, SWEEP) if self.terms == 2 else weight.columns
            normalised = self.result(columns, self._form.dtype)
            self._append(norm_stage._replace(out_stride=normalised.stride), x, row, normalised)
            return self.linear(normalised, layer, residual=residual)

        out = self.result(layer.outputs, _FLOAT32 if layer.activation == "identity" else self._form.dtype)
        row_chunks = weight.stride // items_per_chunk(weight.values.dtype)
        kind = Projection(
            rows=weight.rows,
            columns=weight.columns,
            bits=bits_of(weight),
            row_chunks=row_chunks,
            tiling=tiling_of(self._form, self._blocks, layer, row_chunks, self.terms),
            x_stride=x.stride,
            out_stride=out.stride,
            norm=norm_stage,
            terms=self.terms,
            has_bias=bool(layer.bias.columns),
            activation=layer.activation,
            gated=layer.gated,
            has_residual=residual is not None,
        )
        self._append(kind, x, row | {stages.WEIGHT: weight, stages.BIAS: layer.bias, stages.RESIDUAL: residual}, out)
        return out

    def attention(self, qkv: _StageResult, weights: AttentionWeights, cache: KVCache) -> _StageResult:
        config = self._config
        out = self.result(config.heads * head_size(config), self._form.dtype)
        kind = Attention(
            heads=config.heads,
            kv_heads=config.kv_heads,
            head_size=head_size(config),
            normed_size=config.head_size if weights.query_norm else 0,
            rotates=bool(cache.rotations.columns),
            most_parts=self.most_parts,
            x_stride=qkv.stride,
            out_stride=out.stride,
        )
        row: dict[int, Any] = {
            stages.KEYS: cache.keys,
            stages.VALUES: cache.values,
            stages.SCALE: np.float32(weights.scale),
        }
        parts = int(parts_for(cache.capacity, self.most_parts))
        if parts > 1:
            row[stages.PARTS] = self.result(config.heads * parts * (STATISTICS + head_size(config)), _FLOAT32)
        if weights.query_norm and weights.key_norm:
            row |= {stages.QUERY_NORM: weights.query_norm.weight, stages.KEY_NORM: weights.key_norm.weight}
            row |= {stages.EPS: weights.query_norm.eps}
        self._append(kind, qkv, row, out)
        return out

    def _append(self, kind: Stage, x: _StageResult, row: dict[int, Any], out: _StageResult) -> None:
        self.kinds.append(kind)
        self.rows.append(row | {stages.X: x, stages.OUT: out})


def _encoded(value: Any, results: Array) -> np.ndarray[Any, np.dtype[np.uint32]]:
    """Returns the words of a field: an address, a float32 or a whole number."""
    if isinstance(value, _StageResult):
        return np.array([address_of(results) + 4 * value.start], np.uint64).view(np.uint32)
    if isinstance(value, Matrix | QuantisedMatrix):
        return np.array([address_of(value.values) if value.columns else 0], np.uint64).view(np.uint32)
    return np.array([value or 0], np.float32 if isinstance(value, np.float32) else np.uint32).view(np.uint32)


def launches(
    device: Device,
    config: Config,
    weights: TransformerWeights,
    caches: Sequence[KVCache],
    tokens: Array,
    positions: Array,
    logits: Matrix,
) -> list[Launch]:
    """Binds a step from each sequence's token and position to its logits. The caller keeps weights and caches alive.

    A batch that is too large for shared memory goes in parts. A device that cannot run the kernel gets no launch.
    """
    dtype = caches[0].keys.values.dtype
    form = form_for(device, config, dtype, head_terms(weights, dtype), logits.rows)
    if form is None:
        return []
    capacity = caches[0].capacity
    bound = []
    for first in range(0, logits.rows, form.sequences):
        count = min(logits.rows - first, form.sequences)
        own_caches = [
            one._replace(keys=_from_row(one.keys, first * capacity), values=_from_row(one.values, first * capacity))
            for one in caches
        ]
        own_logits = _from_row(logits, first)._replace(rows=count)
        bound += _of_part(device, config, form, weights, own_caches, tokens[first:], positions[first:], own_logits)
    return bound


def _from_row(matrix: Matrix, row: int) -> Matrix:
    return matrix._replace(values=matrix.values[row * matrix.stride :], rows=matrix.rows - row)


def _of_part(
    device: Device,
    config: Config,
    form: StepForm,
    weights: TransformerWeights,
    caches: Sequence[KVCache],
    tokens: Array,
    positions: Array,
    logits: Matrix,
) -> list[Launch]:
    like = caches[0].keys.values
    sequences = logits.rows
    on = _StageTable(config, form, device.multiprocessors, sequences)
    embedded = on.result(config.width, _FLOAT32)
    first_result = on.words
    h = forward.blocks(on, embedded, weights, caches)
    per_block = len(on.kinds) // config.layers
    block_kinds = tuple(on.kinds[:per_block])
    assert tuple(on.kinds) == block_kinds * config.layers
    on.terms = head_terms(weights, like.dtype)
    unused = forward.logits(on, h, weights)
    on.rows[-1][stages.OUT] = logits
    *final_norm, head = on.kinds[per_block * config.layers :]
    assert isinstance(head, Projection)
    last_kinds = *final_norm, head._replace(out_stride=logits.stride, tiling=head_tiling(device, head))
    results = device.empty(unused.start, np.uint32)

    table = np.zeros((len(on.rows), FIELDS), np.uint32)
    for words, row in zip(table, on.rows, strict=True):
        for field, value in row.items():
            encoded = _encoded(value, results)
            words[field : field + encoded.size] = encoded

    begin = device.bind(
        begin_kernel(entry_reader(weights.token_embedding)),
        -(-sequences * embedded.stride // BEGIN_THREADS) + device.multiprocessors,
        tokens,
        positions,
        weights.token_embedding,
        weights.position_embedding,
        Matrix(values=results, rows=sequences, columns=config.width, stride=embedded.stride, aligned=1),
        results[first_result:],
    )
    batch = StepBatch(
        sequences=int32(sequences),
        capacity=int32(caches[0].capacity),
        most_parts=parts_for(caches[0].capacity, on.most_parts),
        positions=positions,
        rotations=caches[0].rotations.values,
    )
    arguments = device.upload(table), batch, like
    shared_bytes = form.room.end * CHUNK_BYTES
    kernel = step_kernel(form, block_kinds, last_kinds)
    return [begin, device.bind(kernel, device.multiprocessors, *arguments, shared_bytes=shared_bytes)]
