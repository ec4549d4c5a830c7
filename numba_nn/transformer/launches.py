"""The operations of the forward pass as separate launches, for prompts and for one token per sequence."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array
from numba_nn.ops import attention, dequantise, layer_norm_kernels, panel_product
from numba_nn.ops.heads import AttentionOperands
from numba_nn.ops.layer_norm_kernels import LayerNormWeights
from numba_nn.ops.linear import linear_launch
from numba_nn.ops.matrix import Matrix, zero_matrix
from numba_nn.ops.panels import PanelMatrix
from numba_nn.ops.quantised import QuantisedMatrix
from numba_nn.transformer import cache_append, decode_attention, decode_gemv, gate, prompt_attention_cpu
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import KVCache
from numba_nn.transformer.weights import AttentionWeights, LinearWeights, head_size


class Workspace:
    """The matrices that all layers, and all passes of up to `rows` tokens, use in turn."""

    def __init__(self, device: Device, rows: int, dtype: np.dtype[Any]) -> None:
        self.rows = rows
        self._dtype = dtype
        self._device = device
        self._matrices: dict[tuple[object, ...], Matrix] = {}
        self._scratch: dict[int, Array] = {}

    def matrix(self, role: str, rows: int, columns: int, dtype: np.dtype[Any] | None = None) -> Matrix:
        """Returns the same memory for the same role and width, unless it asks for more rows than the workspace has."""
        shape = max(rows, self.rows), columns
        key = role, shape, dtype
        if key not in self._matrices:
            self._matrices[key] = zero_matrix(self._device, *shape, self._dtype if dtype is None else dtype)
        return self._matrices[key]._replace(rows=rows)

    def scratch(self, size: int) -> Array:
        if size not in self._scratch:
            self._scratch[size] = self._device.zeros(size, np.float32)
        return self._scratch[size]


class Places(NamedTuple):
    """Where the tokens of a pass stand in their texts. The arrays are on the device, and change between replays."""

    sequences: Array  # of each row
    positions: Array  # of each row
    windows: Array | None = None  # of each prompt, as attention takes them; None with one token per sequence


class Activations(NamedTuple):
    """A row per token: values + update. After a GEMM, the next norm adds the update, which saves a launch."""

    values: Matrix
    update: Matrix | None = None


class Launches:
    """Implements `forward.Operations` by collecting their `launches`. The residual stream changes in place.

    A GPU takes the GEMM if there are `prompt_rows` for each prompt, and otherwise the GEMV. Only attention needs the
    `places`.
    """

    def __init__(
        self, device: Device, config: Config, workspace: Workspace, places: Places | None = None, prompt_rows: int = 0
    ) -> None:
        self.launches: list[Launch] = []
        self._device = device
        self._config = config
        self._workspace = workspace
        self._places = places
        self._prompt_rows = prompt_rows

    def linear(
        self,
        x: Activations,
        layer: LinearWeights,
        *,
        norm: LayerNormWeights | None = None,
        residual: Activations | None = None,
    ) -> Activations:
        if self._device.pick(False, self._prompt_rows):
            inputs = self.normalised(x, norm, layer.bias.values.dtype) if norm else x.values
            out = self._workspace.matrix("update" if residual else "product", inputs.rows, layer.outputs)
            self._gemm(inputs, layer, out)
            return Activations(residual.values, update=out) if residual else Activations(out)

        out = residual.values if residual else self._workspace.matrix("product", x.values.rows, layer.outputs)
        fused = self._device.pick(self._panel_product, self._gemv)
        fused(x.values, norm, layer, out, residual is not None)
        return Activations(out)

    def normalised(self, x: Activations, norm: LayerNormWeights, dtype: np.dtype[Any]) -> Matrix:
        """Returns norm(x). On the way it adds the update to x.values, so each x may come here only once."""
        out = self._workspace.matrix("normalised", x.values.rows, x.values.columns, dtype)
        self.launches.append(layer_norm_kernels.launch(self._device, x.values, norm, out, x.update))
        return out

    def _gemm(self, x: Matrix, layer: LinearWeights, out: Matrix) -> None:
        """The kernel is chosen for the rows of one prompt, so that each prompt gets the bits that it gets alone."""
        device = self._device
        if isinstance(layer.weight, Matrix):
            weight = layer.weight
        else:
            assert isinstance(layer.weight, QuantisedMatrix)
            weight = self._workspace.matrix("dequantised", layer.weight.rows, layer.weight.columns)
            self.launches.append(dequantise.launch(device, layer.weight, weight))
        multiply = partial(linear_launch, device, x, weight, layer.bias, tf32=False, chosen_for=self._prompt_rows)
        if layer.gated:
            ungated = self._workspace.matrix("ungated", x.rows, weight.rows)
            self.launches += multiply(ungated, "identity"), gate.launch(device, ungated, out, layer.activation)
        else:
            self.launches.append(multiply(out, layer.activation))

    def _gemv(self, x: Matrix, norm: LayerNormWeights | None, layer: LinearWeights, out: Matrix, adds: bool) -> None:
        self.launches.append(decode_gemv.launch(self._device, x, norm, layer, out, adds))

    def _panel_product(
        self, x: Matrix, norm: LayerNormWeights | None, layer: LinearWeights, out: Matrix, adds: bool
    ) -> None:
        assert isinstance(layer.weight, PanelMatrix)
        self.launches += panel_product.launches(
            self._device,
            x,
            layer.weight,
            layer.bias,
            out,
            self._workspace.scratch(panel_product.scratch_size(self._workspace.rows, x.columns)),
            norm=norm,
            activation=layer.activation,
            gated=layer.gated,
            residual=out if adds else None,
        )

    def attention(self, qkv: Activations, weights: AttentionWeights, cache: KVCache) -> Activations:
        config = self._config
        places = self._places
        assert places is not None
        scale = np.float32(weights.scale)
        out = self._workspace.matrix("attended", qkv.values.rows, config.heads * head_size(config))
        new = cache_append.new_tokens(config, qkv.values, places.sequences, places.positions, weights, cache)
        if places.windows is None:
            self.launches += decode_attention.launches(self._device, new, cache, scale, out)
            return Activations(out)

        operands = AttentionOperands(
            q=qkv.values.part(0, out.columns),
            k=cache.keys,
            v=cache.values,
            out=out,
            heads=config.heads,
            kv_heads=config.kv_heads,
            head_size=head_size(config),
            queries=self._prompt_rows,
            keys=0,
            visible=0,
            scale=scale,
            windows=places.windows,
        )
        self.launches.append(cache_append.launch(self._device, new, cache))
        attend = self._device.pick(prompt_attention_cpu.launch, attention.launch)
        self.launches.append(attend(self._device, operands))
        return Activations(out)
