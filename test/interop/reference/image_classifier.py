"""Exports ResNet-18, and writes photographs with the probabilities that PyTorch gives them.

FOLDER/timm has the hub's config.json, and so timm's transform. FOLDER/torchserve has none, and so
TorchServe's. The photographs are those that scikit-image and scikit-learn bundle.
"""

import json
import shutil
import sys
from pathlib import Path

import skimage.data
import sklearn.datasets
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import ExifTags, Image, ImageOps
from torchvision import transforms

REPOSITORY = "timm/resnet18.a1_in1k"
SCIKIT_IMAGE = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
]
SCIKIT_LEARN = ["china.jpg", "flower.jpg"]


def write_photographs(folder: Path) -> None:
    folder.mkdir()
    for name in SCIKIT_IMAGE:
        shutil.copy(Path(skimage.data.__file__).parent / name, folder)
    for name in SCIKIT_LEARN:
        shutil.copy(Path(sklearn.datasets.__file__).parent / "images" / name, folder)

    for name in ["chelsea.png", "coffee.png", "china.jpg"]:
        image, stem = Image.open(folder / name), Path(name).stem
        image.convert("L").save(folder / f"{stem}-grey.jpg")
        image.convert("CMYK").save(folder / f"{stem}-cmyk.jpg")
        alpha = Image.radial_gradient("L").resize(image.size)
        Image.merge("RGBA", (*image.split(), alpha)).save(folder / f"{stem}-alpha.png")
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        image.transpose(Image.Transpose.ROTATE_90).save(
            folder / f"{stem}-exif.jpg", exif=exif
        )
    Image.open(folder / "flower.jpg").resize((4000, 3000)).save(
        folder / "flower-12mp.jpg"
    )
    Image.open(folder / "coffee.png").resize((90, 60)).save(folder / "coffee-small.png")


def export(model: torch.nn.Module, folder: Path) -> None:
    for name in ["timm", "torchserve"]:
        (folder / name).mkdir()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        folder / "timm" / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
    )
    shutil.copy(folder / "timm" / "model.onnx", folder / "torchserve" / "resnet.onnx")
    shutil.copy(
        hf_hub_download(REPOSITORY, "config.json"), folder / "timm" / "config.json"
    )


def main(folder: Path) -> None:
    model = timm.create_model(f"hf-hub:{REPOSITORY}", pretrained=True).eval()
    export(model, folder)
    write_photographs(folder / "photographs")
    pipelines = {
        "timm": timm.data.create_transform(
            **timm.data.resolve_model_data_config(model)
        ),
        "torchserve": transforms.Compose(
            [
                transforms.Resize(256),
                transforms.CenterCrop(224),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        ),
    }
    expected: dict[str, dict[str, list[float]]] = {name: {} for name in pipelines}
    for path in sorted((folder / "photographs").iterdir()):
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        for name, transform in pipelines.items():
            with torch.inference_mode():
                expected[name][path.name] = (
                    model(transform(image)[None])[0].softmax(0).tolist()
                )
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
