"""Saves small models that only the exporter converts, and FOLDER/expected.json."""

import json
import shutil
import sys
from pathlib import Path

import skimage.data
import timm
import torch
from families import randomize
from PIL import Image
from sentence_transformers import SentenceTransformer
from transformers import (
    AutoTokenizer,
    ElectraConfig,
    ElectraModel,
    LlamaConfig,
    LlamaForSequenceClassification,
)

TEXT = "The film was a delight."


def save_embedder(folder: Path) -> list[float]:
    """Its pooling and its prompt are in files that Optimum leaves out."""
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    sizes = {"embedding_size": 8, "hidden_size": 16, "intermediate_size": 16}
    model = ElectraModel(
        ElectraConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    )
    randomize(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    prompts = {"prompts": {"query": "Find: "}, "default_prompt_name": "query"}
    embedder = SentenceTransformer(str(folder), device="cpu", **prompts)
    embedder[1].pooling_mode = "cls"
    embedder.save(str(folder), create_model_card=False)

    pickled = shutil.copytree(folder, folder.with_name("pickled"))
    (pickled / "model.safetensors").unlink()
    torch.save(model.state_dict(), pickled / "pytorch_model.bin")
    vector: list[float] = (
        SentenceTransformer(str(folder), device="cpu").encode(TEXT).tolist()
    )
    return vector


def save_classifier(folder: Path) -> dict[str, float]:
    labels = ["cat", "dog", "fox"]
    model = timm.create_model("test_efficientnet", num_classes=len(labels)).eval()
    randomize(model)
    timm.models.save_for_hf(
        model, folder, model_config={"label_names": labels}, safe_serialization=True
    )
    image = Image.fromarray(skimage.data.chelsea())
    image.save(folder.with_name("cat.png"))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return dict(
        zip(labels, model(transform(image)[None])[0].softmax(0).tolist(), strict=True)
    )


def save_reward_model(folder: Path) -> float:
    """Its RoPE settings are in a key that the exporter's transformers does not know."""
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    rope = {"rope_type": "linear", "rope_theta": 50.0, "factor": 3.0}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(
        num_hidden_layers=1, num_labels=1, pad_token_id=0, rope_parameters=rope, **sizes
    )
    model = LlamaForSequenceClassification(config).eval()
    randomize(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return float(model(tokenizer(TEXT, return_tensors="pt").input_ids).logits.sigmoid())


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    expected = {
        "text": TEXT,
        "vector": save_embedder(folder / "embedder"),
        "reward": save_reward_model(folder / "reward"),
        "classes": save_classifier(folder / "classifier"),
    }
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
