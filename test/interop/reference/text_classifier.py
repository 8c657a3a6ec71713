"""Writes FOLDER/expected.json: DistilBERT's answers from transformers' pipeline."""

import json
import sys
from pathlib import Path

from texts import LONG_PROSE, TEXTS
from transformers import pipeline

REPOSITORY = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIRS = [
    {"text": "Was it any good?", "text_pair": "Not in the least."},
    {"text": "A wonderful read.", "text_pair": LONG_PROSE},
    {"text": LONG_PROSE, "text_pair": "An awful bore. " * 80},
]


def main(folder: Path) -> None:
    classify = pipeline("text-classification", model=REPOSITORY, device="cpu")
    expected = []
    for item in [*TEXTS, *PAIRS]:
        scores = classify([item], top_k=None, truncation=True)[0]
        expected.append(
            {"input": item, "answer": {s["label"]: s["score"] for s in scores}}
        )
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
