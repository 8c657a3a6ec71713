"""Saves a small model with random weights for each family, head and config option.

FOLDER/expected.json has, for each, the runs to make: inputs, and transformers' outputs.
"""

import json
import sys
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from transformers import AutoConfig

Tensors = dict[str, torch.Tensor]

TEXT = {
    "vocab_size": 50,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 40,
    "max_position_embeddings": 160,
}
DISTIL = {"vocab_size": 50, "dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 40}
PATCHES = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 20,
    "patch_size": 4,
}
VIT = {**PATCHES, "intermediate_size": 40}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 16], "depths": [2, 1, 1]}
TWO_STACKS = {
    "d_model": 24,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "encoder_attention_heads": 3,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 40,
    "decoder_ffn_dim": 16,
}
DECODER = {
    **TEXT,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
SLIDING = {**DECODER, "use_sliding_window": True, "sliding_window": 5}
TRAINED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 40}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
HEADS = [
    "SequenceClassification",
    "TokenClassification",
    "QuestionAnswering",
    "MaskedLM",
]
ENCODERS = {"Bert": TEXT, "Roberta": TEXT, "MPNet": TEXT, "DistilBert": DISTIL}

# By name: the class, and its config. A name may also say how the weights are saved.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (f"{name}Model", config) for name, config in ENCODERS.items()},
    **{
        f"{name}-{head}": (f"{name}For{head}", config)
        for name, config in ENCODERS.items()
        for head in HEADS
    },
    **{
        f"bert-{name}": ("BertModel", {**TEXT, "hidden_act": name})
        for name in ["gelu_new", "gelu_fast", "quick_gelu", "relu", "silu"]
    },
    "bert-options": (
        "BertForMaskedLM",
        {
            **TEXT,
            "layer_norm_eps": 0.1,
            "tie_word_embeddings": False,
            "hidden_act": "relu",
        },
    ),
    "bert-float16-sharded": (
        "BertForSequenceClassification",
        {**TEXT, "num_labels": 5},
    ),
    "xlm-roberta": ("XLMRobertaForSequenceClassification", {**TEXT, "pad_token_id": 3}),
    "camembert": ("CamembertForTokenClassification", {**TEXT, "type_vocab_size": 1}),
    "mpnet-relu": ("MPNetForMaskedLM", {**TEXT, "hidden_act": "relu"}),
    "distilbert-options": (
        "DistilBertForMaskedLM",
        {**DISTIL, "activation": "relu", "sinusoidal_pos_embds": True},
    ),
    "bart": ("BartForSequenceClassification", {**TWO_STACKS, "vocab_size": 50}),
    "bart-scaled": (
        "BartForSequenceClassification",
        {**TWO_STACKS, "vocab_size": 50, "scale_embedding": True},
    ),
    "vit": ("ViTModel", {**VIT, "pooler_output_size": 7}),
    "vit-classifier": (
        "ViTForImageClassification",
        {**VIT, "qkv_bias": False, "image_size": [20, 12], "num_channels": 1},
    ),
    "dinov2": ("Dinov2Model", PATCHES),
    "dinov2-gated": (
        "Dinov2ForImageClassification",
        {**PATCHES, "use_swiglu_ffn": True},
    ),
    "resnet": ("ResNetModel", {**RESNET, "layer_type": "basic"}),
    "resnet-classifier": (
        "ResNetForImageClassification",
        {**RESNET, "downsample_in_first_stage": True, "downsample_in_bottleneck": True},
    ),
    "detr": (
        "DetrForObjectDetection",
        {
            **TWO_STACKS,
            "num_queries": 5,
            "backbone_config": {
                "model_type": "resnet",
                **RESNET,
                "out_features": ["stage3"],
            },
        },
    ),
    "llama": ("LlamaForCausalLM", DECODER),
    "llama-bfloat16-sharded": (
        "LlamaForCausalLM",
        {**DECODER, "tie_word_embeddings": True},
    ),
    "llama-biases": (
        "LlamaForCausalLM",
        {**DECODER, "attention_bias": True, "mlp_bias": True},
    ),
    "llama-small-heads": (
        "LlamaForCausalLM",
        {**DECODER, "head_dim": 6, "rms_norm_eps": 0.1},
    ),
    "llama-embedding": ("LlamaModel", DECODER),
    **{
        f"llama-{rope['rope_type']}": (
            "LlamaForCausalLM",
            {**DECODER, "rope_parameters": rope},
        )
        for rope in [
            {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0},
            {"rope_type": "dynamic", "rope_theta": 500.0, "factor": 2.0},
            {**TRAINED, **LLAMA3},
            {**TRAINED, "rope_type": "yarn"},
        ]
    },
    "mistral": ("MistralForCausalLM", {**DECODER, "sliding_window": 5, "head_dim": 32}),
    "mistral-no-window": ("MistralForCausalLM", {**DECODER, "sliding_window": None}),
    "mistral-layers": (
        "MinistralForCausalLM",
        {
            **SLIDING,
            "head_dim": 16,
            "layer_types": ["full_attention", "sliding_attention"],
        },
    ),
    "qwen2": ("Qwen2ForCausalLM", {**DECODER, "sliding_window": 5}),
    "qwen2-window": ("Qwen2ForCausalLM", {**SLIDING, "max_window_layers": 1}),
    "qwen3": ("Qwen3ForCausalLM", {**DECODER, "head_dim": 32}),
    "smollm3": (
        "SmolLM3ForCausalLM",
        {**SLIDING, "no_rope_layer_interval": 2, "pad_token_id": 0},
    ),
}


def randomize(model: torch.nn.Module) -> None:
    """A new model's biases are 0 and its norms 1, which would hide a tensor that is left out."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.dim() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        else:
            tensor.normal_(0.5 if name.endswith("weight") else 0, 0.3)


def inputs_for(config: Any) -> Tensors:
    if config.model_type in ("vit", "dinov2", "resnet", "detr"):
        size = config.image_size if config.model_type == "vit" else [28, 45]
        sides = [size, size] if isinstance(size, int) else size
        return {"pixel_values": torch.randn(2, config.num_channels, *sides)}
    # MPNet tells distances apart up to 128 tokens.
    length = 140 if config.model_type == "mpnet" else 12
    ids = torch.randint(4, 50, (2, length))
    mask = torch.ones_like(ids)
    ids[:, 3] = config.pad_token_id or 0
    ids[0, -1] = ids[1, -5] = 2
    ids[1, -4:] = config.pad_token_id or 0
    mask[1, -4:] = 0
    inputs = {"input_ids": ids, "attention_mask": mask}
    if getattr(config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = torch.randint(0, 2, ids.shape)
    return inputs


def described(tensors: Tensors) -> dict[str, Any]:
    return {
        name: {"shape": list(it.shape), "data": it.flatten().tolist()}
        for name, it in tensors.items()
    }


def run(model: Any, inputs: Tensors) -> dict[str, Any]:
    names = ["logits", "start_logits", "end_logits", "pred_boxes"]
    if type(model).__name__.endswith("Model"):
        names = [
            "last_hidden_state",
            *(["pooler_output"] if "pixel_values" in inputs else []),
        ]
    outputs = {name: it for name, it in model(**inputs).items() if name in names}
    return {"inputs": described(inputs), "outputs": described(outputs)}


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    expected = {}
    for name, (class_name, options) in CASES.items():
        model_class = getattr(transformers, class_name)
        model = model_class(
            AutoConfig.for_model(model_class.config_class.model_type, **options)
        )
        randomize(model)
        saved_as = next((it for it in name.split("-") if "float" in it), "float32")
        shard_size = "20KB" if "sharded" in name else "1GB"
        model.to(getattr(torch, saved_as)).save_pretrained(
            folder / name, max_shard_size=shard_size
        )
        model = model_class.from_pretrained(folder / name, dtype=torch.float32)
        expected[name] = run(model, inputs_for(model.config))

    model = timm.create_model("resnet18", num_classes=4).eval()
    randomize(model)
    timm.models.save_for_hf(model, folder / "timm", safe_serialization=True)
    images = torch.randn(2, 3, 40, 40)
    expected["timm"] = {
        "inputs": described({"pixel_values": images}),
        "outputs": described({"logits": model(images)}),
    }
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
