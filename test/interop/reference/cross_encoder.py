"""Exports a cross-encoder to FOLDER/NAME, and writes its scores from sentence-transformers."""

import json
import sys
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder
from text_export import export_logits
from texts import LONG_PROSE, TEXTS
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "ms-marco-MiniLM-L6-v2"
REPOSITORY = f"cross-encoder/{NAME}"
QUERIES = {
    "Was the film any good?": TEXTS,
    "How are names bound in Python? 名前": TEXTS,
    # Then it is the query that must be cut.
    LONG_PROSE: TEXTS[:5],
}


def export(folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    model = AutoModelForSequenceClassification.from_pretrained(
        REPOSITORY, attn_implementation="eager"
    ).eval()
    tokenizer.save_pretrained(folder)
    model.config.save_pretrained(folder)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    example = tokenizer(TEXTS[:3], TEXTS[1:4], padding=True, return_tensors="pt")
    export_logits(model, {name: example[name] for name in names}, folder)


def main(folder: Path) -> None:
    export(folder / NAME)
    model = CrossEncoder(REPOSITORY, device="cpu")
    expected = []
    for query, documents in QUERIES.items():
        logits = model.predict(
            [(query, document) for document in documents],
            activation_fn=torch.nn.Identity(),
            batch_size=4,
            convert_to_tensor=True,
        )
        expected.append(
            {
                "query": query,
                "documents": documents,
                "logits": logits.tolist(),
                "scores": model.activation_fn(logits).tolist(),
            }
        )
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
