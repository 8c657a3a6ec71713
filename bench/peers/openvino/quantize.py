"""Usage: quantize.py SAMPLES OUTPUT. NNCF's post-training quantization, as its manual advises."""

import sys
from pathlib import Path

import nncf
import openvino
from peer_models import JOB, load_model


def main(samples: Path, output: Path) -> None:
    model = load_model()
    feeds = [model.feeds([file.read_bytes()]) for file in sorted(samples.iterdir())]
    quantized = nncf.quantize(
        openvino.Core().read_model(Path(JOB.folder, "model.onnx")),
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if JOB.kind == "text" else None,
    )
    openvino.save_model(quantized, output, compress_to_fp16=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
