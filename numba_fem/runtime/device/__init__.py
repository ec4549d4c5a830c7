"""The CPU and GPUs as devices: arrays, launches and graphs."""
