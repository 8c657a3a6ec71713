"""Exports a transformers model for sequence classification to ONNX."""

from collections.abc import Mapping
from pathlib import Path

import torch


def export_logits(
    model: torch.nn.Module, example: Mapping[str, torch.Tensor], folder: Path
) -> None:
    """`example` has the inputs in the order of the model's `forward`."""
    torch.onnx.export(
        model,
        tuple(example.values()),
        folder / "model.onnx",
        input_names=list(example),
        output_names=["logits"],
        dynamic_axes={
            **{name: {0: "batch", 1: "length"} for name in example},
            "logits": {0: "batch"},
        },
        dynamo=False,
    )
