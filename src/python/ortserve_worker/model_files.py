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
    """By PyYAML, as in TorchServe, if it is there and can read the file."""
    if "configFile" not in spec:
        return {}
    try:
        import yaml

        with open(spec["configFile"], "rb") as file:
            return yaml.safe_load(file) or {}
    except Exception:
        return _untyped(spec["config"])


def _untyped(value: Any) -> Any:
    if isinstance(value, list):
        return [_untyped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {_untyped(key): _untyped(item) for key, item in value["dict"]}
    return int(value["int"]) if "int" in value else float(value["float"])
