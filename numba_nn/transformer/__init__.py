"""GPT-2: its checkpoints, its forward pass with a cache, and sampling."""
