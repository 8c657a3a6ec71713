"""Writes test/handlers/data/npy.json: files as NumPy itself saves them, in base64."""

import base64
import io
import json
from pathlib import Path

import numpy as np

SAVED_TYPES = (
    "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
)


def saved(array: np.ndarray, version: tuple[int, int] | None = None) -> str:
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return base64.b64encode(file.getvalue()).decode()


def main() -> None:
    rows = np.array([[1, 0, 1], [0, 0, 1]])
    files = {name: saved(rows.astype(name)) for name in SAVED_TYPES.split()}
    files |= {
        "version 2": saved(rows.astype("float32"), (2, 0)),
        "version 3": saved(rows.astype("float32"), (3, 0)),
        "transposed": saved(np.arange(12, dtype="float32").reshape(2, 3, 2).T),
        "scalar": saved(np.array(2**53 + 1)),
        "large values": saved(np.array([[300.0, 1.5]])),
        "big-endian": saved(rows.astype(">f4")),
        "objects": saved(np.array([{}, None])),
        "structured": saved(np.zeros(2, [("a", "f4")])),
    }
    target = Path(__file__).parents[2] / "handlers/data/npy.json"
    target.write_text(json.dumps(files, indent=2) + "\n")


if __name__ == "__main__":
    main()
