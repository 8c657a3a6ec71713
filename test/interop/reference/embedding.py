"""Writes FOLDER/expected.json: each text's vector from sentence-transformers."""

import json
import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer
from texts import TEXTS


def main(folder: Path) -> None:
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    expected = [{"text": text, "vector": model.encode(text).tolist()} for text in TEXTS]
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
