"""Puts a handler among its model's files, and reads those that its context holds."""

from __future__ import annotations

import json
import os
import sys
from typing import Any


def enter_model_folder(spec: dict[str, Any]) -> None:
    folders = [spec["modelDir"], *spec["importFolders"]]
    sys.path[:0] = folders
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *inherited])
    os.environ.update(spec["variables"])
    os.chdir(spec["modelDir"])


def read_manifest(spec: dict[str, Any]) -> Any:
    try:
        with open(os.path.join("MAR-INF", "MANIFEST.json"), "rb") as file:
            return json.load(file)
    except (OSError, ValueError):
        return spec["manifest"]


def read_config(spec: dict[str, Any]) -> Any:
    """By PyYAML if it is there, since the server's reading has lost the difference of 1 and 1.0."""
    if "configFile" not in spec:
        return spec["config"]
    try:
        import yaml

        with open(spec["configFile"], "rb") as file:
            return yaml.safe_load(file) or {}
    except Exception:
        return spec["config"]
