"""Writes photographs, with what the pipelines of transformers give for them.

The hub's models run as they are. The detectors that are too large to fetch are made here, small
and with random weights, and exported to FOLDER/NAME. The photographs are scikit-image's.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import skimage.data
import torch
import transformers
from PIL import ExifTags, Image
from transformers import pipeline

PHOTOGRAPHS = ["astronaut.png", "camera.png", "chelsea.png", "rocket.jpg"]
CLASSIFIERS = ["google/vit-base-patch16-224", "microsoft/resnet-50"]
LABELS = {0: "cat", 1: "dog", 2: "cup"}
THRESHOLD = 0.05


def write_photographs(folder: Path) -> None:
    folder.mkdir()
    source = Path(skimage.data.__file__).parent
    for name in PHOTOGRAPHS:
        shutil.copy(source / name, folder)
    coffee = Image.open(source / "coffee.png")
    coffee.resize((90, 60)).save(folder / "small.png")
    # Upright, it is so tall that a detector's longest edge decides its size.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    tall = coffee.crop((170, 0, 391, 400)).transpose(Image.Transpose.ROTATE_90)
    tall.save(folder / "tall-exif.jpg", exif=exif)


def small_detectors() -> dict[str, tuple[Any, Any]]:
    """One for each way to resize an image and to read the logits."""
    backbone = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 8, 16, 16],
        depths=[1, 1, 1, 1],
        out_indices=[4],
    )
    layers = {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
        "id2label": LABELS,
    }
    size = {"shortest_edge": 100, "longest_edge": 150}
    return {
        "yolos": (
            transformers.YolosConfig(
                hidden_size=24,
                num_hidden_layers=1,
                intermediate_size=32,
                image_size=[96, 144],
                num_detection_tokens=10,
                initializer_range=0.3,
                id2label=LABELS,
            ),
            transformers.YolosImageProcessor(size=size),
        ),
        "conditional_detr": (
            transformers.ConditionalDetrConfig(
                backbone_config=backbone, num_queries=5, init_std=0.3, **layers
            ),
            transformers.ConditionalDetrImageProcessor(size=size),
        ),
        "rt_detr": (
            transformers.RTDetrConfig(
                backbone_config=transformers.RTDetrResNetConfig(
                    embedding_size=8,
                    hidden_sizes=[8, 8, 16, 16],
                    depths=[1, 1, 1, 1],
                    out_indices=[2, 3, 4],
                ),
                encoder_in_channels=[8, 16, 16],
                encoder_hidden_dim=32,
                decoder_in_channels=[32, 32, 32],
                num_queries=10,
                **layers,
            ),
            transformers.RTDetrImageProcessor(size={"height": 96, "width": 128}),
        ),
    }


class Outputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.model(*inputs)
        return outputs.logits, outputs.pred_boxes


def export_detector(config: Any, processor: Any, folder: Path) -> Any:
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    # Fresh norms and heads would give every query the same answer.
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=module.in_features**-0.5)
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    (folder / "model.safetensors").unlink()
    inputs = processor(Image.new("RGB", (120, 90)), return_tensors="pt")
    axes = {"pixel_values": {2: "height", 3: "width"}}
    if config.model_type == "conditional_detr":
        axes["pixel_mask"] = {1: "height", 2: "width"}
    torch.onnx.export(
        Outputs(model).eval(),
        tuple(inputs[name] for name in axes),
        folder / "model.onnx",
        input_names=list(axes),
        output_names=["logits", "pred_boxes"],
        dynamic_axes=None if processor.size.height else axes,
        dynamo=False,
    )
    return pipeline("object-detection", model, image_processor=processor)


def main(folder: Path) -> None:
    write_photographs(folder / "photographs")
    everything = sorted(path.name for path in (folder / "photographs").iterdir())

    def results(run: Any, names: list[str], **options: Any) -> dict[str, Any]:
        paths = {name: str(folder / "photographs" / name) for name in names}
        return {name: run(path, **options) for name, path in paths.items()}

    embed = pipeline("image-feature-extraction", "facebook/dinov2-small")
    detect = pipeline("object-detection", "facebook/detr-resnet-50")
    expected = {
        "vectors": results(embed, everything, pool=True),
        "classes": {
            repo: results(pipeline("image-classification", repo), everything)
            for repo in CLASSIFIERS
        },
        "objects": results(detect, ["astronaut.png", "tall-exif.jpg"]),
        "threshold": THRESHOLD,
        "small": {
            name: results(
                export_detector(*parts, folder / name), everything, threshold=THRESHOLD
            )
            for name, parts in small_detectors().items()
        },
    }
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
