"""PyTorch at its best on a GPU: work replayed as a CUDA graph, and decode steps with a cache of fixed size."""

import torch
from torch.nn import functional


def replaying(work):
    """A function that repeats `work` and gives its result."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = work()
    return lambda: graph.replay() or result


class Step(torch.nn.Module):
    """The logits after the last of `tokens`, and the likeliest token. The cache has `room` places, and the others."""

    def __init__(self, model, tokens, room):
        super().__init__()
        self.body, self.head, self.heads = model.base_model, model.lm_head, model.config.num_attention_heads
        ids = torch.tensor(tokens, device=model.device)
        self.token, self.position = ids[-1:].clone(), ids.new_tensor([len(tokens) - 1])
        self.places = torch.arange(room, device=model.device)
        self.caches = [
            [functional.pad(part, (0, 0, 0, room - part.shape[2])).contiguous() for part in (layer.keys, layer.values)]
            for layer in model(ids[None, :-1], use_cache=True).past_key_values.layers
        ]


class GPT2Step(Step):
    def forward(self):
        x = self.body.wte(self.token) + self.body.wpe(self.position)
        seen = (self.places <= self.position)[None, None, None]
        for block, (keys, values) in zip(self.body.h, self.caches, strict=True):
            query, key, value = block.attn.c_attn(block.ln_1(x)).view(3, 1, self.heads, 1, -1)
            keys.index_copy_(2, self.position, key)
            values.index_copy_(2, self.position, value)
            x = x + block.attn.c_proj(functional.scaled_dot_product_attention(query, keys, values, seen).reshape(1, -1))
            x = x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh"))
        logits = self.head(self.body.ln_f(x))[0]
        return logits, logits.argmax()


class LlamaStep(Step):
    """The rotations come from a table, and q, k and v from one product, as do the gate and the up projection."""

    def __init__(self, model, tokens, room):
        super().__init__(model, tokens, room)
        self.cos, self.sin = (table[0] for table in self.body.rotary_emb(self.head.weight, self.places[None]))
        self.kv_heads = model.config.num_key_value_heads
        attentions, mlps = ([getattr(layer, part) for layer in self.body.layers] for part in ("self_attn", "mlp"))
        self.qkv = [torch.cat([one.q_proj.weight, one.k_proj.weight, one.v_proj.weight]) for one in attentions]
        self.gate_and_up = [torch.cat([one.gate_proj.weight, one.up_proj.weight]) for one in mlps]

    def rotated(self, x):
        first, second = x.chunk(2, -1)
        return x * self.cos[self.position] + torch.cat([-second, first], -1) * self.sin[self.position]

    def forward(self):
        x = self.body.embed_tokens(self.token)
        seen = (self.places <= self.position)[None, None, None]
        counts = self.heads, self.kv_heads, self.kv_heads
        layers = zip(self.body.layers, self.qkv, self.gate_and_up, self.caches, strict=True)
        for block, qkv, gate_and_up, (keys, values) in layers:
            heads = functional.linear(block.input_layernorm(x), qkv).view(1, sum(counts), 1, -1)
            query, key, value = heads.split(counts, 1)
            keys.index_copy_(2, self.position, self.rotated(key))
            values.index_copy_(2, self.position, value)
            attended = functional.scaled_dot_product_attention(self.rotated(query), keys, values, seen, enable_gqa=True)
            x = x + block.self_attn.o_proj(attended.reshape(1, -1))
            gate, up = functional.linear(block.post_attention_layernorm(x), gate_and_up).chunk(2, -1)
            x = x + block.mlp.down_proj(functional.silu(gate) * up)
        logits = self.head(self.body.norm(x))[0]
        return logits, logits.argmax()


def sequential(mlp):
    layers = []
    for weight, bias in zip(mlp.weights, mlp.biases, strict=True):
        layer = torch.nn.Linear(*weight.shape[::-1], device="cuda", dtype=getattr(torch, mlp.dtype.name))
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        layers += [layer, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1])
