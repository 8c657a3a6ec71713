"""Writes photographs to FOLDER/calibration and FOLDER/test, and PyTorch's outputs to photos.json.

The photographs are GCompris's, from Debian: animals, tools, household things and buildings. The
package's copyright file has each one's author and licence.
"""

import io
import json
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
from PIL import Image, UnidentifiedImageError
from resnet import TRANSFORM

PACKAGE = "gcompris-qt-data=3.1-2"
# Those whose pictures are photographs.
ACTIVITIES = [
    "categorization",
    "erase",
    "explore_farm_animals",
    "explore_monuments",
    "explore_world_animals",
    "explore_world_music",
]
CALIBRATION_COUNT = 32
SMALLEST_SIDE = 150
# As in most of ImageNet.
LARGEST_SIDE = 500


def images_in(bundle: bytes) -> Iterator[Image.Image]:
    """Qt's bundles hold each WebP or JPEG file as it is, after its length."""
    end = 0
    for match in re.finditer(rb"RIFF....WEBP|\xff\xd8\xff[\xe0\xe1]", bundle, re.S):
        start = match.start()
        # A match inside a file is its thumbnail, or chance.
        if start < end:
            continue
        length = int.from_bytes(bundle[start - 4 : start], "big")
        try:
            image = Image.open(io.BytesIO(bundle[start : start + length]))
        except UnidentifiedImageError:
            continue
        end = start + length
        yield image


def fetch_photos() -> list[Image.Image]:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", PACKAGE], cwd=scratch, check=True)
        archive = next(Path(scratch).glob("*.deb"))
        subprocess.run(["dpkg", "--extract", archive, scratch], check=True)
        bundles = Path(scratch, "usr/share/gcompris-qt/rcc")
        return [
            image.convert("RGB")
            for name in ACTIVITIES
            for image in images_in((bundles / f"{name}.rcc").read_bytes())
            if min(image.size) >= SMALLEST_SIDE
        ]


def main(folder: Path) -> None:
    photos = fetch_photos()
    random.Random(0).shuffle(photos)
    for position, photo in enumerate(photos):
        part = folder / ("calibration" if position < CALIBRATION_COUNT else "test")
        part.mkdir(exist_ok=True)
        photo.thumbnail((LARGEST_SIDE, LARGEST_SIDE), Image.Resampling.LANCZOS)
        photo.save(part / f"{position:03}.jpg", quality=90)

    model = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    labels = timm.data.ImageNetInfo().label_names()
    samples = []
    for file in sorted((folder / "test").iterdir()):
        with torch.inference_mode():
            scores = model(TRANSFORM(Image.open(file))[None])[0].softmax(0)
        top = {labels[index]: float(scores[index]) for index in scores.topk(5).indices}
        samples.append({"file": f"test/{file.name}", "expected": top})
    (folder / "photos.json").write_text(json.dumps(samples))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
