"""llama.cpp as a peer: a SmolLM2 checkpoint as GGUF files, and the programs that time and score them."""

import json
import re
import subprocess

import gguf
import numpy as np

PROGRAMS = "llama-bench", "llama-perplexity", "llama-quantize"


def write_gguf(model, tokenizer, path):
    """Writes a Llama of transformers, with a byte-level BPE tokenizer, in float16."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(float(config.rope_parameters["rope_theta"]))

    described = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(described["vocab"], key=described["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in described["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        array = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # its RoPE turns adjacent pairs
            halves = array.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            array = halves.swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), array.astype(np.float16) if array.ndim == 2 else array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)


def quantise(source, target, form):
    _run("llama-quantize", source, target, form)


def bench(path, threads, rounds, *, prompt=0, new=0, depth=0):
    """Returns llama-bench's record: of a prompt, or of new tokens after `depth` others."""
    sizes = "-p", prompt, "-n", new, "-d", depth
    (record,) = json.loads(_run("llama-bench", "-m", path, "-t", threads, "-r", rounds, *sizes, "-o", "json").stdout)
    return record


def perplexity(path, text, window, threads):
    """It cuts the file `text` into windows, and scores the second half of each."""
    done = _run("llama-perplexity", "-m", path, "-f", text, "-c", window, "-t", threads)
    return float(re.search(r"Final estimate: PPL = (\S+)", done.stdout + done.stderr)[1])
