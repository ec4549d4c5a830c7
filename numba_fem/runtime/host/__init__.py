"""Host memory: how much there is, and buffers that a GPU can reach."""
