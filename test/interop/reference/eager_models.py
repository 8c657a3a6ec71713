"""Writes the weights, labels and photographs for the archives that both servers load."""

import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

# Each photograph, and a word in the label that it should get.
PHOTOGRAPHS = {
    "chelsea.png": "cat",
    "coffee.png": "espresso",
    "motorcycle_left.png": "mo",
}


def package_folder(name: str) -> Path:
    """Finds a package's data without the seconds that importing it takes."""
    return Path(find_spec(name).origin).parent


def imagenet_labels() -> dict[str, list[str]]:
    folder = package_folder("timm") / "data" / "_info"
    lines = (folder / "imagenet_synset_to_lemma.txt").read_text().splitlines()
    lemmas = dict(line.split("\t") for line in lines)
    synsets = (folder / "imagenet_synsets.txt").read_text().split()
    return {str(i): [synset, lemmas[synset]] for i, synset in enumerate(synsets)}


def main(folder: Path) -> None:
    # timm's ResNet-18 names its weights as torchvision's does.
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    torch.save(weights, folder / "resnet.pth")
    (folder / "index_to_name.json").write_text(json.dumps(imagenet_labels()))
    affine = {
        "weight": torch.tensor([[1.0, 2], [3, 4]]),
        "bias": torch.tensor([0.5, -1]),
    }
    torch.save(affine, folder / "affine.pth")
    for name in PHOTOGRAPHS:
        shutil.copy(package_folder("skimage") / "data" / name, folder)
    (folder / "expected.json").write_text(json.dumps(PHOTOGRAPHS))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
