"""`prepare.py export|quantize ARGS_JSON`: the steps of a deployment that need Python's tools.

The last line that it writes to stderr says why it failed, and its exit code whether to retry.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from typing import Any

REQUIREMENTS = {
    "export": '"optimum-onnx[onnxruntime]"',
    "quantize": "onnxruntime onnx onnx-ir sympy",
}
# EX_TEMPFAIL of sysexits.h.
TRANSIENT_EXIT_CODE = 75
# The network errors of the standard library, requests, urllib3 and httpx. They are listed by
# name because only the exporter's dependencies decide which of these packages are installed.
NETWORK_ERRORS = {
    "ChunkedEncodingError",
    "ConnectionError",
    "Timeout",
    "TimeoutError",
    "TimeoutException",
    "NetworkError",
    "ProtocolError",
}
# A protobuf file holds at most 2 GB.
MAX_SINGLE_FILE_BYTES = 1_500_000_000
QUANTIZED_OPERATORS = {
    "DequantizeLinear",
    "DynamicQuantizeLSTM",
    "GatherBlockQuantized",
    "MatMulInteger",
    "MatMulNBits",
    "QAttention",
}


def export(repo: str, commit: str, task: str, output: str) -> None:
    from optimum.exporters.onnx import main_export

    # As a sentence-transformers model, it would get outputs that no other export has.
    library = "transformers" if task == "feature-extraction" else None
    main_export(
        repo,
        output,
        task=task,
        revision=commit,
        library_name=library,
        do_validation=False,
    )


def quantize(mode: str, source: str, output: str) -> None:
    import onnx

    model = onnx.load(source)
    is_large = (
        sum(len(it.raw_data) for it in model.graph.initializer) > MAX_SINGLE_FILE_BYTES
    )
    before = count_quantized(model.graph)
    if mode == "int8":
        to_int8(model, output, is_large)
        model = onnx.load(output, load_external_data=False)
    else:
        model = to_int4(model) if mode == "int4" else to_fp16(model, is_large)
        location = os.path.basename(output) + ".data"
        onnx.save(model, output, save_as_external_data=is_large, location=location)
    if mode != "fp16" and count_quantized(model.graph) == before:
        why = (
            "is quantized already"
            if before
            else f"has no weights that {mode} applies to"
        )
        sys.exit(f'{os.path.basename(source)} {why}. Remove "quantize".')


def count_quantized(graph: Any) -> int:
    return sum(
        (node.op_type in QUANTIZED_OPERATORS)
        + sum(count_quantized(it.g) for it in node.attribute if it.HasField("g"))
        for node in graph.node
    )


def to_int8(model: Any, output: str, is_large: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(
        model,
        output,
        # A dynamically quantized convolution is slower than a plain one.
        op_types_to_quantize=["MatMul", "Gather", "Attention", "LSTM"],
        per_channel=True,
        # Processors without VNNI overflow on the full eight bits.
        reduce_range=True,
        weight_type=QuantType.QInt8,
        use_external_data_format=is_large,
        extra_options={"EnableSubgraph": True},
    )


def to_int4(model: Any) -> Any:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel

    # PyTorch exports many linear layers as Gemm, which the quantizer passes over.
    plain = ONNXModel(model)
    plain.replace_gemm_with_matmul()
    quantizer = MatMulNBitsQuantizer(plain.model, block_size=32, is_symmetric=False)
    quantizer.process()
    return quantizer.model.model


def to_fp16(model: Any, is_large: bool) -> Any:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    half = OnnxModel(
        convert_float_to_float16(
            model, keep_io_types=True, disable_shape_infer=is_large
        )
    )
    # The casts that it adds are out of order.
    half.topological_sort()
    return half.model


def end_with_server() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    step, args = sys.argv[1], json.loads(sys.argv[2])
    threading.Thread(target=end_with_server, daemon=True).start()
    try:
        if step == "export":
            export(**args)
        else:
            quantize(**args)
    except ImportError as error:
        missing = error.name or " ".join(str(error).split())
        install = f"{sys.executable} -m pip install {REQUIREMENTS[step]}"
        sys.exit(f"{sys.executable} lacks {missing}. Run: {install}")
    except Exception as error:
        message = " ".join(str(error).split())
        print(f"{type(error).__name__}: {message}", file=sys.stderr)
        is_transient = any(it.__name__ in NETWORK_ERRORS for it in type(error).__mro__)
        sys.exit(TRANSIENT_EXIT_CODE if is_transient else 1)


if __name__ == "__main__":
    main()
