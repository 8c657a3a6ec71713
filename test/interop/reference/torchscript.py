"""Makes a TorchScript archive for the built-in image_classifier, and its answer to one tensor."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from torch.jit._script import script

folder = Path(sys.argv[1])
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 5))
script(model).save(str(folder / "scripted.pt"))
flags = """--model-name scripted --version 1.0 --serialized-file scripted.pt
    --handler image_classifier"""
archiver = Path(sys.executable).with_name("torch-model-archiver")
subprocess.run([archiver, *flags.split()], cwd=folder, check=True)
image = torch.rand(3, 2, 2)
shares = model(image[None]).softmax(1)[0]
expected = {"image": image.tolist(), "shares": shares.tolist()}
(folder / "expected.json").write_text(json.dumps(expected))
