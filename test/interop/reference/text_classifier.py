"""Exports DistilBERT to FOLDER/sentiment, and writes its answers from transformers' pipeline."""

import json
import sys
from pathlib import Path

from text_export import export_logits
from texts import LONG_PROSE, TEXTS
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

REPOSITORY = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIRS = [
    {"text": "Was it any good?", "text_pair": "Not in the least."},
    {"text": "A wonderful read.", "text_pair": LONG_PROSE},
    {"text": LONG_PROSE, "text_pair": "An awful bore. " * 80},
]


def main(folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    model = AutoModelForSequenceClassification.from_pretrained(
        REPOSITORY, attn_implementation="eager"
    ).eval()
    tokenizer.save_pretrained(folder / "sentiment")
    model.config.save_pretrained(folder / "sentiment")

    classify = pipeline(
        "text-classification", model=model, tokenizer=tokenizer, device="cpu"
    )
    expected = []
    for item in [*TEXTS, *PAIRS]:
        scores = classify([item], top_k=None, truncation=True)[0]
        expected.append(
            {"input": item, "answer": {s["label"]: s["score"] for s in scores}}
        )
    (folder / "expected.json").write_text(json.dumps(expected))

    names = ["input_ids", "attention_mask"]
    example = tokenizer(TEXTS[:3], padding=True, return_tensors="pt")
    export_logits(model, {name: example[name] for name in names}, folder / "sentiment")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
