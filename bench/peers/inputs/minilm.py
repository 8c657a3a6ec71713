"""Writes the model to FOLDER/minilm (as ONNX) and FOLDER/original (as safetensors), texts with
PyTorch's vectors to FOLDER/minilm.json, and other texts to FOLDER/calibration.

The texts are sentences, paragraphs and passages of the language reference that comes with Python.
"""

import json
import pydoc_data.topics
import random
import re
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer

ONNX = "Xenova/all-MiniLM-L6-v2"
ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = [
    (ONNX, "onnx/model.onnx"),
    (ONNX, "config.json"),
    (ONNX, "tokenizer.json"),
    (ONNX, "tokenizer_config.json"),
    (ORIGINAL, "sentence_bert_config.json"),
]
ORIGINAL_FILES = [
    "1_Pooling/config.json",
    "config.json",
    "model.safetensors",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
MAX_TOKENS = 256


def choose_texts() -> tuple[list[str], list[str]]:
    """Half are sentences, as queries are; the rest are chunks such as an index would hold.

    The second list is for calibration, and has none of the first.
    """
    blocks = "\n\n".join(pydoc_data.topics.topics.values()).split("\n\n")
    prose = (" ".join(it.split()) for it in blocks if re.match(r"[A-Z].*\.$", it, re.S))
    paragraphs = list(dict.fromkeys(prose))
    sentences = [
        it for each in paragraphs for it in re.split(r"(?<=\.) (?=[A-Z])", each)
    ]
    passages = [" ".join(paragraphs[i : i + 3]) for i in range(0, len(paragraphs), 3)]
    chance = random.Random(0)
    texts = [
        *chance.sample(sentences, 100),
        *chance.sample(paragraphs, 70),
        *chance.sample(passages, 30),
    ]
    chance.shuffle(texts)
    others = [it for it in (*sentences, *paragraphs, *passages) if it not in texts]
    return texts, chance.sample(others, 128)


def main(folder: Path) -> None:
    (folder / "minilm").mkdir()
    for repository, name in FILES:
        shutil.copy(
            hf_hub_download(repository, name), folder / "minilm" / Path(name).name
        )
    (folder / "original/1_Pooling").mkdir(parents=True)
    for name in ORIGINAL_FILES:
        shutil.copy(hf_hub_download(ORIGINAL, name), folder / "original" / name)
    # The peers cut long texts too.
    (folder / "original/model-config.yaml").write_text("handler: {truncate: true}")

    texts, calibration = choose_texts()
    (folder / "calibration").mkdir()
    for position, text in enumerate(calibration):
        (folder / f"calibration/{position:03}.txt").write_text(text)

    tokenizer = AutoTokenizer.from_pretrained(ORIGINAL)
    model = AutoModel.from_pretrained(ORIGINAL).eval()
    samples = []
    for text in texts:
        feeds = tokenizer(
            text, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            states = model(**feeds).last_hidden_state[0]
        vector = torch.nn.functional.normalize(states.mean(0), dim=0)
        samples.append(
            {"text": text, "tokens": len(states), "expected": vector.tolist()}
        )
    (folder / "minilm.json").write_text(json.dumps(samples))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
