"""A small model of each family and RoPE scaling, and what transformers gives for it.

`PYTHONPATH=tests python tests/llama_cases.py` stores those answers again. It needs PyTorch and transformers.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from checkpoints import LLAMA, QWEN2, QWEN3, random_tokens, write_llama

ANSWERS = Path(__file__).parent / "nn/fixtures/llama_logits.json"
TOKENS = random_tokens(40)
PREFILLED = 30
STORED = [PREFILLED - 1, len(TOKENS) - 1], slice(8)  # the logits that the file has

_SCALED = {"rope_theta": 100.0, "factor": 3.0, "original_max_position_embeddings": 16}
_RAMP = {"beta_fast": 1.5, "beta_slow": 0.2, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}
CASES = {
    "llama": LLAMA,
    "qwen2": QWEN2 | {"rope_theta": 1e6, "sliding_window": 4, "use_sliding_window": False, "max_window_layers": 0},
    "qwen3": QWEN3 | {"torch_dtype": "bfloat16"},
    "biases": LLAMA | {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4, "rms_norm_eps": 0.01},
    "qwen3 with biases": QWEN3 | {"attention_bias": True, "rms_norm_eps": 0.1},
    "linear": LLAMA | {"rope_theta": 100.0, "rope_scaling": {"type": "linear", "factor": 2.5}},
    "dynamic": LLAMA | {"max_position_embeddings": 16, "rope_scaling": {"rope_type": "dynamic", "factor": 3.0}},
    "llama3": LLAMA
    | {"rope_parameters": _SCALED | {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0}},
    "yarn": QWEN3 | {"max_position_embeddings": 16, "rope_parameters": _SCALED | {"rope_type": "yarn"}},
    "yarn with a ramp": LLAMA | {"rope_parameters": _SCALED | _RAMP | {"rope_type": "yarn"}},
    "yarn with a factor": QWEN2 | {"rope_parameters": _SCALED | {"rope_type": "yarn", "attention_factor": 1.5}},
}


def in_transformers(folder):
    """The logits of `TOKENS`, of which all after the first `PREFILLED` go through its cache one by one."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    prompt = torch.tensor([TOKENS[:PREFILLED]])
    with torch.inference_mode():
        first = model(prompt).logits[0, :-1]
        steps = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=len(TOKENS) - PREFILLED + 1,
            prefix_allowed_tokens_fn=lambda _, text: [TOKENS[len(text) % len(TOKENS)]],
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
    return torch.cat([first, *steps.logits]).numpy()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        answers = {name: in_transformers(write_llama(Path(folder), config))[STORED] for name, config in CASES.items()}
    lines = [f"{json.dumps(name)}: {logits.astype(float).round(6).tolist()}" for name, logits in answers.items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
