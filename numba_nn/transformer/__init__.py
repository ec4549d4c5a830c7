"""Decoder-only transformers: checkpoints, tokenizers, the forward pass with its KV cache, and sampling."""
