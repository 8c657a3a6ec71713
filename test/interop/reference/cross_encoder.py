"""Writes FOLDER/expected.json: a cross-encoder's scores from sentence-transformers."""

import json
import sys
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder
from texts import LONG_PROSE, TEXTS

REPOSITORY = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERIES = {
    "Was the film any good?": TEXTS,
    "How are names bound in Python? 名前": TEXTS,
    # Then it is the query that must be cut.
    LONG_PROSE: TEXTS[:5],
}


def main(folder: Path) -> None:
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
