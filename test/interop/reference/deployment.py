"""Makes the TorchServe deployment that docs/migrating.md starts from."""

import json
import subprocess
import sys
from pathlib import Path

import torch
import torchvision

folder = Path(sys.argv[1])
source = folder / "source"
source.mkdir()
(folder / "model_store").mkdir()
torch.manual_seed(0)
torch.save(torchvision.models.resnet18().state_dict(), source / "resnet18.pth")
labels = {str(index): f"class {index}" for index in range(1000)}
(source / "index_to_name.json").write_text(json.dumps(labels))
(source / "model.py").write_text(
    "from torchvision.models.resnet import BasicBlock, ResNet\n"
    "class Net(ResNet):\n"
    "    def __init__(self):\n"
    "        super().__init__(BasicBlock, [2, 2, 2, 2])\n"
)
flags = """--model-name resnet18 --version 1.0 --model-file model.py --serialized-file resnet18.pth
    --handler image_classifier --extra-files index_to_name.json --export-path ../model_store
    --archive-format zip-store"""
archiver = Path(sys.executable).with_name("torch-model-archiver")
subprocess.run([archiver, *flags.split()], cwd=source, check=True)
(folder / "expected.json").write_text("{}")
