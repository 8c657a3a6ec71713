"""Writes FOLDER/expected.json: sentence-transformers' vectors, for a hub model of each family.

FOLDER/dense is MiniLM with more modules after its pooling.
"""

import json
import sys
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize
from texts import TEXTS

REPOSITORIES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
# One long text is enough for models of this size.
CHOSEN = [*TEXTS[:18], "A literal <pad> and <s> and <mask>", TEXTS[20]]


def main(folder: Path) -> None:
    torch.manual_seed(0)
    modules = [*SentenceTransformer(REPOSITORIES[0], device="cpu")]
    last = Dense(48, 24, bias=False, activation_function=torch.nn.Identity())
    dense = SentenceTransformer(
        modules=[*modules, Dense(384, 48), last, Normalize()], device="cpu"
    )
    dense.save(str(folder / "dense"), create_model_card=False)
    vectors = {}
    for source in [*REPOSITORIES, str(folder / "dense")]:
        model = SentenceTransformer(source, device="cpu")
        vectors[source] = model.encode(
            CHOSEN, batch_size=1, normalize_embeddings=True
        ).tolist()
    (folder / "expected.json").write_text(
        json.dumps({"texts": CHOSEN, "vectors": vectors})
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
