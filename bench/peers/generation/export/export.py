"""`export.py FOLDER` writes SmolLM2-135M-Instruct in float32, once for each server."""

import json
import sys
from pathlib import Path

import gguf
from optimum.exporters.onnx import main_export
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer_file: Path) -> None:
    tokenizer = json.loads(tokenizer_file.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)


def add_weights(writer: gguf.GGUFWriter, model: PreTrainedModel) -> None:
    config = model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring values of a head, and transformers its two halves.
            halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)


def write_gguf(model: PreTrainedModel, folder: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    add_vocabulary(writer, folder / "transformers/tokenizer.json")
    add_weights(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype="float32")
    model.save_pretrained(folder / "transformers")
    AutoTokenizer.from_pretrained(REPOSITORY).save_pretrained(folder / "transformers")
    write_gguf(model, folder)
    task = "text-generation-with-past"
    main_export(REPOSITORY, folder / "onnx", task=task, do_validation=False)
