"""Records what torchvision, timm and transformers make of small generated images.

Writes the images and the expected tensors that test/handlers/image-transform.test.js compares with:

    python test/interop/reference/record_transforms.py test/handlers/data
"""

import json
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import timm.data
import transformers
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageCms, ImageOps
from torchvision import transforms

Transform = Callable[[Image.Image], ArrayLike]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIDE = 14


def pattern(width: int, height: int) -> Image.Image:
    """Gradients under noise, so that a shift of one pixel or a wrong kernel shows."""
    y, x = np.mgrid[:height, :width]
    base = np.dstack([255 * x / width, 255 * y / height, 255 * ((x // 3 + y // 5) % 2)])
    noise = np.random.default_rng(width).normal(0, 30, base.shape)
    return Image.fromarray((base + noise).clip(0, 255).astype(np.uint8))


def write_bmp(path: Path, bits: int, masks: tuple[int, ...]) -> None:
    """With the longest header, which Pillow reads but does not write."""
    pixels = np.random.default_rng(bits).bytes(16 * 16 * bits // 8)
    compression = 3 if masks else 0
    header = struct.pack(
        f"<IiiHHI20x{len(masks)}I", 124, 16, -16, 1, bits, compression, *masks
    )
    start = struct.pack("<2sI4xI", b"BM", 138 + len(pixels), 138)
    path.write_bytes(start + header.ljust(124, b"\0") + pixels)


def write_images(folder: Path) -> None:
    image = pattern(45, 31)
    image.save(folder / "colour.png")
    image.save(folder / "colour.jpg")
    image.save(folder / "progressive.jpg", progressive=True)
    image.save(folder / "colour.webp")
    image.convert("L").save(folder / "grey.jpg")
    image.convert("CMYK").save(folder / "cmyk.jpg")
    image.quantize(16).save(folder / "palette.gif")
    image.quantize(16).save(folder / "palette.png", transparency=0)
    image.quantize(16).save(folder / "transparent.gif", transparency=3)
    # A canvas that is larger than the frame.
    gif = (folder / "palette.gif").read_bytes()
    (folder / "inset.gif").write_bytes(gif[:6] + struct.pack("<HH", 60, 40) + gif[10:])
    pattern(17, 16).save(folder / "colour.bmp")
    pattern(17, 16).quantize(16).save(folder / "palette.bmp")
    write_bmp(folder / "565.bmp", 16, (0xF800, 0x7E0, 0x1F))
    write_bmp(folder / "unmasked.bmp", 32, ())
    inks = np.random.default_rng(0).integers(0, 65536, (16, 16, 4), np.uint16)
    tifffile.imwrite(folder / "cmyk16.tif", inks, photometric="separated")
    alpha = Image.linear_gradient("L").resize(image.size)
    Image.merge("RGBA", (*image.split(), alpha)).save(folder / "alpha.png")
    Image.merge("LA", (image.convert("L"), alpha)).save(folder / "grey-alpha.png")
    Image.fromarray(np.asarray(image.convert("L"), np.uint16)).save(
        folder / "grey16.png"
    )
    for orientation in (6, 7):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image.save(folder / f"exif{orientation}.jpg", exif=exif)
    # Swapping two primaries makes it obvious if the profile is applied.
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = (
        srgb.replace(b"rXYZ", b"tXYZ")
        .replace(b"gXYZ", b"rXYZ")
        .replace(b"tXYZ", b"gXYZ")
    )
    image.save(folder / "profile.jpg", icc_profile=swapped)
    pattern(31, 45).save(folder / "tall.png")
    pattern(7, 5).save(folder / "tiny.png")
    pattern(200, 150).save(folder / "large.jpg", quality=30)


def open_upright(path: Path, mode: str) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(path)).convert(mode)


def torchvision(
    *steps: Any, mean: list[float] = MEAN, std: list[float] = STD
) -> Transform:
    return transforms.Compose(
        [*steps, transforms.ToTensor(), transforms.Normalize(mean, std)]
    )


def processor_case(family: str, backend: str = "", **config: Any) -> dict[str, Any]:
    processor = getattr(transformers, f"{family}ImageProcessor{backend}")(**config)
    stated = {"image_processor_type": f"{family}ImageProcessor", **config}
    return {
        "files": {"preprocessor_config.json": stated},
        "transform": lambda image: processor(image, return_tensors="np")[
            "pixel_values"
        ][0],
    }


def timm_case(**config: Any) -> dict[str, Any]:
    config = {
        "interpolation": "bicubic",
        "mean": [0.5] * 3,
        "std": [0.25] * 3,
        **config,
    }
    return {
        "files": {"config.json": {"pretrained_cfg": config}},
        "transform": timm.data.create_transform(**config),
    }


def cases(images: list[str]) -> dict[str, dict[str, Any]]:
    resize_and_crop = [transforms.Resize(16), transforms.CenterCrop(SIDE)]
    kernels = {
        f"the {mode.value} kernel": {
            "settings": f"resize: [{SIDE}, {SIDE}], interpolation: {mode.value}",
            "transform": torchvision(transforms.Resize((SIDE, SIDE), mode)),
            "images": ["colour.png", "tiny.png"],
        }
        for mode in transforms.InterpolationMode
        if mode.value != "nearest-exact"
    }
    return {
        "the default transform": {
            "transform": torchvision(*resize_and_crop),
            "images": images,
        },
        "one channel": {
            "transform": torchvision(*resize_and_crop, mean=[0.449], std=[0.226]),
            "mode": "L",
            "images": ["colour.png", "grey.jpg"],
        },
        **kernels,
        "timm": timm_case(input_size=[3, SIDE, SIDE], crop_pct=0.8),
        "timm, squashed": timm_case(
            input_size=[3, SIDE, SIDE], crop_pct=0.8, crop_mode="squash"
        ),
        "timm, oblong": timm_case(input_size=[3, 10, SIDE], crop_pct=0.8),
        "ViT": processor_case("ViT", size=SIDE, resample=3, image_std=STD),
        "EfficientNet": processor_case(
            "EfficientNet", size=SIDE, rescale_factor=1 / 127.5, rescale_offset=True
        ),
        "DETR": {
            **processor_case("Detr", size={"shortest_edge": 12, "longest_edge": SIDE}),
            "isFree": True,
        },
        "DETR, as its first release stated it": {
            **processor_case("Detr", size=12, max_size=SIDE),
            "isFree": True,
        },
        "YOLOS": {
            **processor_case("Yolos", size={"shortest_edge": 20, "longest_edge": 28}),
            "isFree": True,
        },
        **{
            f"ViT with filter {code}": {
                **processor_case("ViT", size=SIDE, resample=code),
                "images": ["large.jpg", "tiny.png"],
            }
            for code in (0, 1, 2)
        },
        "ViT on Pillow": {
            **processor_case("ViT", "Pil", size=SIDE),
            "settings": "resizeBackend: pillow",
            "images": ["large.jpg"],
        },
        "LeViT": processor_case("Levit", size=SIDE, crop_size=12),
        "MobileViT": processor_case("MobileViT", size=17, crop_size=SIDE),
        "ConvNeXt": processor_case("ConvNext", size=SIDE, crop_pct=0.8),
        "CLIP": processor_case("CLIP", size=17, crop_size=SIDE),
        "DeiT": processor_case("DeiT", size=17, crop_size=SIDE),
    }


def main(folder: Path) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    write_images(folder / "images")
    (folder / "unread").mkdir(exist_ok=True)
    for mode in ("LAB", "YCbCr"):
        pattern(7, 5).convert(mode).save(folder / "unread" / f"{mode.lower()}.tif")
    palette = pattern(7, 5).quantize(16)
    palette.save(folder / "palette.tif", compression="tiff_lzw")
    images = sorted(path.name for path in (folder / "images").iterdir())
    lines = []
    for name, case in cases(images).items():
        expected = {}
        for image in case.get("images", ["tall.png"]):
            upright = open_upright(folder / "images" / image, case.get("mode", "RGB"))
            tensor = np.asarray(case["transform"](upright), np.float64)
            expected[image] = tensor.round(4).ravel().tolist()
        record = {
            "name": name,
            "shape": [3, "H", "W"] if case.get("isFree") else tensor.shape,
            "settings": case.get("settings", ""),
            "files": case.get("files", {}),
            "expected": expected,
        }
        lines.append(json.dumps(record, separators=(",", ":")))
    (folder / "transforms.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
