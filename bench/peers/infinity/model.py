"""Usage: model.py ONNX_FOLDER OUTPUT PRECISION. Writes the folder that the optimum engine loads."""

import json
import shutil
import sys
from pathlib import Path

from onnxruntime.quantization import QuantType, quantize_dynamic


def main(source: Path, output: Path, precision: str) -> None:
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(source / name, output)
    # The engine cuts texts at this length, and ignores sentence_bert_config.json.
    config = json.loads((source / "config.json").read_bytes())
    limit = json.loads((source / "sentence_bert_config.json").read_bytes())
    config["max_position_embeddings"] = limit["max_seq_length"]
    (output / "config.json").write_text(json.dumps(config))
    if precision == "float32":
        shutil.copy(source / "model.onnx", output)
    else:
        # The engine quantizes nothing itself. This is Optimum's recipe for AVX-512 VNNI.
        quantize_dynamic(
            source / "model.onnx",
            output / "model.onnx",
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            weight_type=QuantType.QInt8,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
