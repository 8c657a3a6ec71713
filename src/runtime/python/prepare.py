"""`prepare.py find|export|quantize ARGS_JSON`: the conversions that need Python's tools.

The last line that it writes to stderr says why it failed.
"""

from __future__ import annotations

import errno
import importlib.util
import inspect
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any
from unittest import mock

REQUIREMENTS = {
    "export": '"optimum-onnx[onnxruntime]"',
    "quantize": "onnxruntime onnx onnx-ir sympy",
}
# EX_CANTCREAT of sysexits.h.
NO_ROOM_EXIT_CODE = 73
# Rounding stays well below this, and a branch that was traced wrongly far above.
TOLERANCE = 1e-3
DECODERS = ("decoder_model.onnx", "decoder_with_past_model.onnx")
MERGED_DECODER = "decoder_model_merged.onnx"
# Where transformers 4 has what 5 keeps in rope_parameters. A class takes one of the names.
ROPE_KEYS = {
    "rope_theta": ("rope_theta", "rotary_emb_base"),
    "partial_rotary_factor": ("partial_rotary_factor", "rotary_pct"),
    "scaling": ("rope_scaling",),
    "full_attention.rope_theta": ("global_rope_theta", "rope_theta"),
    "sliding_attention.rope_theta": ("local_rope_theta", "rope_local_base_freq"),
}
# A protobuf file holds at most 2 GB.
MAX_SINGLE_FILE_BYTES = 1_500_000_000
QUANTIZED_OPERATORS = {
    "DequantizeLinear",
    "DynamicQuantizeLSTM",
    "GatherBlockQuantized",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "QAttention",
}


def report(share: float) -> None:
    print(f"\nprogress {share}", flush=True)


def find(modules: list[str]) -> None:
    for name in modules:
        try:
            is_found = importlib.util.find_spec(name) is not None
        except ImportError:
            is_found = False
        if not is_found:
            sys.exit(f"{sys.executable} lacks {name}.")


def export(source: str, task: str, output: str) -> None:
    config = json.loads(Path(source, "config.json").read_bytes())
    if "pretrained_cfg" in config:
        export_timm(source, task, Path(output, "model.onnx"))
    else:
        export_transformers(source, task, output)
    # The handler reads the model's own files, of which Optimum's copies lack settings.
    for path in Path(output).iterdir():
        is_new = path.name == "tokenizer.json" and not Path(source, path.name).exists()
        is_merged = path.name in DECODERS and Path(output, MERGED_DECODER).exists()
        if is_merged or not (is_new or ".onnx" in path.name):
            path.unlink()


def export_transformers(source: str, task: str, output: str) -> None:
    from optimum.exporters.onnx import convert, main_export
    from transformers import AutoConfig

    report(0.2)
    validate = convert.validate_models_outputs

    # Optimum only warns of a difference, and looks for one with the shapes that it traced.
    def check(**args: Any) -> None:
        report(0.8)
        shapes = {**args["input_shapes"], "batch_size": 3, "sequence_length": 11}
        try:
            validate(**{**args, "input_shapes": shapes, "use_subprocess": False})
        except ValueError as error:
            sys.exit(f"The export differs from the original. {one_line(error)}")

    translate_rope(Path(source, "config.json"))
    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    export_task = (
        task_of(config) if task == "auto" else task.replace("image-feature", "feature")
    )
    require_all_tensors(
        source,
        config.model_type,
        export_task,
        needs_pooler=task != "feature-extraction",
    )
    with mock.patch.object(convert, "validate_models_outputs", check):
        main_export(
            source,
            output,
            task=export_task,
            library_name="transformers",
            trust_remote_code=False,
            atol=TOLERANCE,
        )


def translate_rope(path: Path) -> None:
    """Optimum needs transformers 4, which would pass over the key and use its defaults."""
    from transformers import CONFIG_MAPPING, PretrainedConfig

    config = json.loads(path.read_bytes())
    if hasattr(PretrainedConfig, "standardize_rope_params"):
        return
    given = config.pop("rope_parameters", None) or {}
    is_nested = any(isinstance(it, dict) for it in given.values())
    values = {}
    for layer, rope in given.items() if is_nested else [("", given)]:
        own = {key: rope.pop(key) for key in ROPE_KEYS if key in rope}
        if rope.get("rope_type", "default") != "default":
            own["scaling"] = rope
        values.update({f"{layer}.{key}".lstrip("."): it for key, it in own.items()})
    known = inspect.signature(CONFIG_MAPPING[config["model_type"]]).parameters
    for key, value in values.items():
        name = next((it for it in ROPE_KEYS.get(key, ()) if it in known), None)
        if name is None and (key, value) != ("partial_rotary_factor", 1):
            sys.exit(
                f"config.json: the exporter cannot apply {key} of rope_parameters."
            )
        config[name or key] = value
    if "rope_parameters" in json.dumps(config):
        sys.exit("config.json: the exporter cannot apply a nested rope_parameters.")
    path.write_text(json.dumps(config))


def require_all_tensors(
    source: str, model_type: str, task: str, needs_pooler: bool
) -> None:
    """transformers would fill those that are missing at random."""
    from optimum.exporters.tasks import TasksManager

    model_class = TasksManager.get_model_class_for_task(
        task.removesuffix("-with-past"), model_type=model_type
    )
    _, info = model_class.from_pretrained(source, output_loading_info=True)
    missing = [it for it in info["missing_keys"] if needs_pooler or "pooler." not in it]
    if missing:
        sys.exit(
            f"The weights have no tensor {missing[0]}. Check that config.json, "
            "the weights and the handler belong to the same model."
        )


def task_of(config: Any) -> str:
    """Optimum asks the hub for a model's task, which it cannot do for a folder."""
    import transformers
    from optimum.exporters.tasks import TasksManager

    if not config.architectures:
        return "feature-extraction"
    model_class = getattr(transformers, config.architectures[0])
    task: str = TasksManager.infer_task_from_model(model_class)
    return f"{task}-with-past" if model_class.can_generate() else task


def export_timm(source: str, task: str, output: Path) -> None:
    """Optimum loads timm's models only from the hub."""
    import onnxruntime
    import timm
    import torch

    report(0.2)
    model = timm.create_model(f"local-dir:{source}", pretrained=True, exportable=True)
    name = "pooler_output" if task.endswith("extraction") else "logits"
    if name != "logits":
        model.reset_classifier(0)
    images = torch.randn(3, *model.pretrained_cfg["input_size"])
    torch.onnx.export(
        model.eval(),
        (images[:2],),
        output,
        input_names=["pixel_values"],
        output_names=[name],
        dynamic_axes={"pixel_values": {0: "batch"}, name: {0: "batch"}},
        dynamo=False,
    )
    report(0.8)
    session = onnxruntime.InferenceSession(output, providers=["CPUExecutionProvider"])
    found = torch.from_numpy(session.run(None, {"pixel_values": images.numpy()})[0])
    difference = (found - model(images)).abs().max().item()
    if not difference <= TOLERANCE:
        sys.exit(f"The export differs from the original, by up to {difference}.")


def quantize(mode: str, source: str, output: str) -> None:
    import onnx

    model = onnx.load(source)
    is_large = (
        sum(len(it.raw_data) for it in model.graph.initializer) > MAX_SINGLE_FILE_BYTES
    )
    before = count_quantized(model.graph)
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


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def main() -> None:
    step, args = sys.argv[1], json.loads(sys.argv[2])
    threading.Thread(target=end_with_server, daemon=True).start()
    steps: dict[str, Any] = {"find": find, "export": export, "quantize": quantize}
    try:
        steps[step](**args)
    except ImportError as error:
        install = f"{sys.executable} -m pip install {REQUIREMENTS[step]}"
        sys.exit(
            f"{sys.executable} lacks {error.name or one_line(error)}. Run: {install}"
        )
    except Exception as error:
        print(f"{type(error).__name__}: {one_line(error)}", file=sys.stderr)
        is_full = getattr(error, "errno", None) in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
        )
        sys.exit(NO_ROOM_EXIT_CODE if is_full else 1)


if __name__ == "__main__":
    main()
