"""Download SmolLM2-360M-Instruct and write it as an 8-bit GGUF file for llama.cpp: `convert.py OUTPUT`."""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that the weights are stored in)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
ARCHITECTURE = gguf.MODEL_ARCH.LLAMA
PRECISION = gguf.GGMLQuantizationType.Q8_0


def describe(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict) -> None:
    names = gguf.get_tensor_name_map(ARCHITECTURE, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(folder / "model.safetensors", framework="numpy") as weights:
        for source in weights.offset_keys():
            name = names.get_name(source, try_suffixes=[".weight"])
            tensor = weights.get_tensor(source).astype(np.float32)
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                tensor = tensor[interleaved_rows(len(tensor), head_size)]
            if tensor.ndim == 1:
                writer.add_tensor(name, tensor)
            else:
                writer.add_tensor(name, gguf.quantize(tensor, PRECISION), raw_dtype=PRECISION)


def interleaved_rows(count: int, head_size: int) -> list[int]:
    """Rotary embeddings pair row i of a head with row i + half here, but neighbouring rows in llama.cpp."""
    half = head_size // 2
    return [head + row + side for head in range(0, count, head_size) for row in range(half) for side in (0, half)]


def main(output: Path) -> None:
    # The file appears only when it is whole, so an interrupted conversion is simply done again.
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        folder = Path(scratch)
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            (folder / name).symlink_to(hf_hub_download(REPOSITORY, name, cache_dir=output.parent.resolve() / "hub"))
        config = json.loads((folder / "config.json").read_bytes())
        writer = gguf.GGUFWriter(folder / output.name, gguf.MODEL_ARCH_NAMES[ARCHITECTURE])
        describe(writer, config)
        add_vocabulary(writer, folder)
        add_weights(writer, folder, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (folder / output.name).replace(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
