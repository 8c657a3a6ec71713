"""Writes FOLDER/resnet (the model), FOLDER/photos and FOLDER/resnet.json (PyTorch's outputs)."""

import json
import sys
from pathlib import Path

import skimage.data
import sklearn.datasets
import timm
import torch
from PIL import Image, ImageOps
from torchvision import transforms

SCIKIT_IMAGE = Path(skimage.data.__file__).parent
SCIKIT_LEARN = Path(sklearn.datasets.__file__).parent / "images"
# ImageNet's usual sizes, a few as cameras and web pages give them, and none enlarged much.
PHOTOS = [
    (SCIKIT_IMAGE / "astronaut.png", (512, 512)),
    (SCIKIT_LEARN / "china.jpg", (640, 427)),
    (SCIKIT_IMAGE / "retina.jpg", (1280, 960)),
    (SCIKIT_IMAGE / "chelsea.png", (451, 300)),
    (SCIKIT_IMAGE / "coffee.png", (500, 375)),
    (SCIKIT_IMAGE / "hubble_deep_field.jpg", (1024, 768)),
    (SCIKIT_LEARN / "flower.jpg", (500, 333)),
    (SCIKIT_IMAGE / "motorcycle_left.png", (640, 480)),
    (SCIKIT_IMAGE / "rocket.jpg", (375, 500)),
    (SCIKIT_IMAGE / "motorcycle_right.png", (800, 600)),
]
TRANSFORM = transforms.Compose(
    [
        transforms.Resize(256),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def export(model: torch.nn.Module, folder: Path) -> None:
    folder.mkdir()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        folder / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
    )


def main(folder: Path) -> None:
    model = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    export(model, folder / "resnet")
    labels = timm.data.ImageNetInfo().label_names()
    (folder / "resnet" / "index_to_name.json").write_text(json.dumps(labels))

    (folder / "photos").mkdir()
    samples = []
    for source, size in PHOTOS:
        file = f"photos/{source.stem}.jpg"
        photo = Image.open(source).convert("RGB")
        ImageOps.fit(photo, size).save(folder / file, quality=90)
        with torch.inference_mode():
            scores = model(TRANSFORM(Image.open(folder / file))[None])[0].softmax(0)
        top = {labels[index]: float(scores[index]) for index in scores.topk(5).indices}
        samples.append({"file": file, "expected": top})
    (folder / "resnet.json").write_text(json.dumps(samples))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
