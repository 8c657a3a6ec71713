"""Writes FOLDER/resnet and FOLDER/minilm, each with samples and PyTorch's outputs in samples.json.

The weights are seeded, since speed depends only on the shapes and a GPU machine may be offline.
"""

import json
import pydoc_data.topics
import random
import re
import sys
from pathlib import Path

import sklearn.datasets
import tokenizers
import torch
import torchvision
from PIL import Image, ImageOps
from transformers import BertConfig, BertModel

PHOTOS = Path(sklearn.datasets.__file__).parent / "images"
PHOTO_SIZES = [(500, 375), (640, 427), (375, 500), (500, 333)]
TEXT_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def write_resnet(folder: Path) -> list[dict[str, object]]:
    model = torchvision.models.resnet50()
    # Without real statistics, the logits of a random network run into the thousands.
    with torch.no_grad():
        for _ in range(20):
            model(torch.randn(4, 3, 96, 96))
    model.eval()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        folder / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
    )
    labels = [f"class {index}" for index in range(1000)]
    (folder / "index_to_name.json").write_text(json.dumps(labels))
    transform = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    samples: list[dict[str, object]] = []
    for source in sorted(PHOTOS.glob("*.jpg")):
        for size in PHOTO_SIZES:
            file = folder / f"{len(samples)}.jpg"
            ImageOps.fit(Image.open(source), size).save(file, quality=90)
            with torch.inference_mode():
                scores = model(transform(Image.open(file))[None])[0].softmax(0)
            samples.append({"file": file.name, "expected": scores.topk(5)[0].tolist()})
    return samples


class Encoder(torch.nn.Module):
    """all-MiniLM-L6-v2's shape."""

    def __init__(self) -> None:
        super().__init__()
        shape = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
        self.bert = BertModel(BertConfig(**shape, attn_implementation="eager"))

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        feeds = dict(zip(TEXT_INPUTS, inputs, strict=True))
        return self.bert(**feeds).last_hidden_state


def write_minilm(folder: Path) -> list[dict[str, object]]:
    blocks = "\n\n".join(pydoc_data.topics.topics.values()).split("\n\n")
    prose = [" ".join(it.split()) for it in blocks if re.match(r"[A-Z].*\.$", it, re.S)]
    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(prose, show_progress=False)
    tokenizer = tokenizers.BertWordPieceTokenizer(tokenizer.get_vocab())
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 512}')

    model = Encoder().eval()
    ids = torch.ones(2, 8, dtype=torch.int64)
    mask = torch.tensor([[1] * 8, [1] * 5 + [0] * 3])
    axes = {0: "batch", 1: "tokens"}
    torch.onnx.export(
        model,
        (ids, mask, ids * 0),
        folder / "model.onnx",
        input_names=TEXT_INPUTS,
        output_names=["last_hidden_state"],
        dynamic_axes=dict.fromkeys([*TEXT_INPUTS, "last_hidden_state"], axes),
        dynamo=False,
    )
    samples: list[dict[str, object]] = []
    for text in random.Random(0).sample([it for it in prose if len(it) < 1000], 200):
        file = folder / f"{len(samples)}.txt"
        file.write_text(text)
        ids = torch.tensor([tokenizer.encode(text).ids])
        with torch.inference_mode():
            states = model(ids, torch.ones_like(ids), ids * 0)[0]
        vector = torch.nn.functional.normalize(states.mean(0), dim=0)
        samples.append({"file": file.name, "expected": vector.tolist()})
    return samples


if __name__ == "__main__":
    for name, write in {"resnet": write_resnet, "minilm": write_minilm}.items():
        torch.manual_seed(0)
        home = Path(sys.argv[1]) / name
        home.mkdir()
        (home / "samples.json").write_text(json.dumps(write(home)))
