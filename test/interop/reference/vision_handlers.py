"""Exports small torchvision models, and writes what TorchServe's handlers answer with them.

Each model is exported in another of the ways that users do it. The weights are seeded, not trained.
"""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import skimage.data
import torch
from PIL import Image
from torch import nn
from torchvision.models import detection, segmentation
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import Conv2dNormActivation
from ts.torch_handler.image_segmenter import ImageSegmenter
from ts.torch_handler.object_detector import ObjectDetector
from ts.utils.util import load_label_mapping

LABELS = ["__background__", "cat", "cup", "person", "rocket"]
UNTRAINED = {"weights_backbone": None, "num_classes": len(LABELS)}
SMALL = {"min_size": 128, "max_size": 192}
FEW_REGIONS = {"rpn_post_nms_top_n_test": 30, "box_detections_per_img": 10}
FREE_SIZE = {"input_names": ["image"], "dynamic_axes": {"image": [1, 2]}}
FREE_BATCH = {"input_names": ["image"], "dynamic_axes": {"image": [0, 2, 3]}}


def write_photographs(folder: Path) -> None:
    folder.mkdir()
    source = Path(skimage.data.__file__).parent
    for name in ["chelsea.png", "coffee.png", "motorcycle_left.png"]:
        shutil.copy(source / name, folder)
    Image.open(source / "astronaut.png").crop((90, 0, 390, 512)).save(
        folder / "tall.jpg"
    )


def faster_rcnn() -> nn.Module:
    model = detection.FasterRCNN(backbone(), len(LABELS), **SMALL, **FEW_REGIONS)
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.3)
    return model


def mask_rcnn() -> nn.Module:
    model = detection.MaskRCNN(backbone(), len(LABELS), **SMALL, **FEW_REGIONS)
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.3)
    return model


def retinanet() -> nn.Module:
    model = detection.RetinaNet(backbone(), len(LABELS), **SMALL, detections_per_img=10)
    for layer in model.head.classification_head.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return model


def ssdlite() -> nn.Module:
    return detection.ssdlite320_mobilenet_v3_large(**UNTRAINED, detections_per_img=10)


def deeplab() -> nn.Module:
    return segmentation.deeplabv3_mobilenet_v3_large(**UNTRAINED, aux_loss=True)


def lraspp() -> nn.Module:
    return segmentation.lraspp_mobilenet_v3_large(**UNTRAINED)


def backbone() -> nn.Module:
    """Five layers in place of a ResNet, which would only make the test slow."""
    stages = [Conv2dNormActivation(depth, 16, stride=2) for depth in [3, *[16] * 4]]
    levels = {"1": "0", "2": "1", "3": "2", "4": "3"}
    return BackboneWithFPN(nn.Sequential(*stages), levels, [16] * 4, 16)


def build(make: Callable[[], nn.Module], images: torch.Tensor) -> nn.Module:
    """Without fitted batch statistics, all scores tie and rounding picks the boxes."""
    torch.manual_seed(0)
    model = make().eval()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = None
    with torch.no_grad():
        model(images)
    return model.eval()


def answers(handler: Any, model: nn.Module, photographs: list[Path]) -> dict[str, Any]:
    handler.model, handler.device = model, torch.device("cpu")
    return {
        path.name: handler.postprocess(
            handler.inference(handler.preprocess([{"body": path.read_bytes()}]))
        )[0]
        for path in photographs
    }


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    write_photographs(folder / "photographs")
    photographs = sorted((folder / "photographs").iterdir())
    squares = [Image.open(path).resize((224, 224)) for path in photographs]
    labels = folder / "index_to_name.json"
    labels.write_text(json.dumps({"object_type_names": LABELS}))
    detector, segmenter = ObjectDetector(), ImageSegmenter()
    detector.mapping = load_label_mapping(str(labels))

    one, listed = torch.rand(1, 3, 224, 224), [torch.rand(3, 224, 224)]
    # For SSD, this puts "labels" on the scores.
    usual_names = {"output_names": ["boxes", "labels", "scores"]}
    exports = [
        (detector, faster_rcnn, one, FREE_BATCH),
        (detector, mask_rcnn, listed, FREE_SIZE),
        (detector, retinanet, listed, FREE_SIZE),
        (detector, ssdlite, listed, FREE_SIZE | usual_names),
        (segmenter, deeplab, one, FREE_BATCH),
        (segmenter, lraspp, one, {}),
    ]
    expected: dict[str, dict[str, Any]] = {"detectors": {}, "segmenters": {}}
    for handler, make, example, options in exports:
        images = torch.stack([handler.image_processing(each) for each in squares])
        name, model = make.__name__, build(make, images)
        group = "detectors" if handler is detector else "segmenters"
        expected[group][name] = answers(handler, model, photographs)
        path = folder / f"{name}.onnx"
        torch.onnx.export(model, (example,), path, dynamo=False, **options)
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
